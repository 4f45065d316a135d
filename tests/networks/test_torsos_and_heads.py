"""A user's torso under our memory and heads, and hidden layers in those heads."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from flax import nnx

from purejaxppo import Agent, export, load_policy, make_learner, resume, run
from purejaxppo.experiments.saving.parts import as_settings, recorded
from purejaxppo.experiments.saving.policies import read_policy
from purejaxppo.networks.policy_files import write_policy
from tests.helpers import KEY, assert_close, assert_same, distance, small
from tests.toys import Everything, Walk

pytestmark = pytest.mark.slow


class Block(nn.Module):
    """Its features are no vector, and it hands one further array to a loss."""

    gain: float = 1.0

    @nn.compact
    def __call__(self, obs):
        x = jnp.concatenate([x.ravel() for x in jax.tree.leaves(obs)])
        x = nn.Dense(6, kernel_init=nn.initializers.normal(3.0))(x)
        return self.gain * jnp.tanh(x).reshape(2, 3), {"first": x[0]}


class Whole(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, obs):
        return nn.Dense(self.outputs)(obs)


def in_nnx(rngs):
    return nnx.Linear(Walk().reset(KEY)[1].obs.size, 6, rngs=rngs)


def learner_of(agent=None, env=None, **settings):
    return make_learner(small(**settings), env=env or Walk(), agent=agent)


def shaped_policy(learner):
    return jax.eval_shape(lambda: learner.policy(learner.init(KEY)))


def kernels(learner):
    found = jax.tree.leaves_with_path(shaped_policy(learner).params)
    return {"/".join(k.key for k in p[:-1]): x.shape[-1] for p, x in found if p[-1].key == "kernel"}


def test_the_outputs_are_those_of_the_torso_and_each_heads_layers():
    learner = learner_of(Agent(torso=Block()), share_torso=True, head_hidden=(4,))
    policy = learner.policy(jax.jit(learner.init)(KEY))
    params, obs = jax.device_get(policy.params), np.array(Walk().reset(KEY)[1].obs) + 0.1

    def dense(layer, x):
        return x @ layer["kernel"] + layer["bias"]

    def head(own):
        features = np.tanh(dense(params["actor"]["torso"]["Dense_0"], obs))
        return dense(own["head"], np.tanh(dense(own["head_hidden"]["Dense_0"], features)))

    assert_close(policy.value(obs)[0], head(params["critic"])[0])
    assert_close(policy.distribution(obs)[0].logits, jax.nn.log_softmax(head(params["actor"])))
    hidden = params["critic"]["head_hidden"]["Dense_0"]["kernel"]
    assert_close(hidden.T @ hidden, 2 * np.eye(4), atol=1e-4)
    assert params["actor"]["torso"]["Dense_0"]["kernel"].std() > 1.5  # by its own initialiser


@pytest.mark.parametrize(
    ("agent", "settings", "actor", "critic"),
    [
        (None, {"head_hidden": (5,)}, [5, 16], [5, 16]),
        (None, {"share_torso": True, "head_hidden": (5, 4)}, [5, 4, 16], [5, 4]),
        (None, {"share_torso": True, "critic_hidden": (7,)}, [16], [7]),
        (None, {"share_torso": True, "critic_hidden": (16,)}, [16], []),
        (None, {"share_torso": True, "head_hidden": (5,), "critic_hidden": ()}, [5, 16], []),
        (Agent(torso=Block()), {"critic_hidden": (7,)}, [6], [6]),
        (Agent(torso=in_nnx), {"share_torso": True, "critic_hidden": (16,)}, [6], [16]),
        (Agent(actor=Whole(3), torso=Block()), {"head_hidden": (5,)}, [3], [5, 6]),
    ],
)
def test_the_layers_follow_the_settings_and_are_saved(agent, settings, actor, critic, tmp_path):
    learner = learner_of(agent, activation="relu", **settings)
    widths = {name: x for name, x in kernels(learner).items() if not name.endswith("/head")}
    for role, wanted in {"actor": actor, "critic": critic}.items():
        assert [x for name, x in widths.items() if name.startswith(role)] == wanted

    # A new run keeps the network that it starts from, whatever its own config says.
    policy = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shaped_policy(learner))
    write_policy(tmp_path / "p.npz", policy.only("actor"), small(head_hidden=(2,)))
    assert read_policy(tmp_path / "p.npz", None, agent)[0].model == learner.model


@pytest.mark.parametrize("rnn", ["gru", "lstm", "mingru", "transformer"])
def test_every_memory_goes_on_a_torso_which_stays_in_float32(rnn):
    class Checked(Block):
        def __call__(self, obs):
            assert obs.dtype == jnp.float32
            return super().__call__(obs)

    learner = learner_of(Agent(torso=Checked()), rnn=rnn, rnn_size=8, dtype="bfloat16")
    assert "bf16" in str(jax.make_jaxpr(learner.step)(jax.eval_shape(learner.init, KEY)))


def test_each_network_of_each_agent_has_its_own_copy_and_its_own_further_results():
    def on_the_critics(params, minibatch, outputs, key):
        assert set(outputs.extras) == {"first", "critic/first"}
        return outputs.extras["critic/first"].mean(), {}

    cfg = small(share_agents=False, rnn="gru", rnn_size=4, head_hidden=(4,), vf_coef=0.0)
    parts = {"agent": Agent(torso=Block()), "extra_loss": on_the_critics}
    learner = make_learner(cfg, env=Everything(num_agents=2), **parts)
    first = jax.jit(learner.init)(KEY)
    last = jax.jit(learner.step)(first)[0]
    copies = [first.params[role]["torso"]["Dense_0"]["kernel"] for role in ("actor", "critic")]
    assert len({x.tobytes() for x in np.concatenate(copies)}) == 4
    # Only that term reaches the critic, and only the first feature of its torso.
    moved = np.array(last.params["critic"]["torso"]["Dense_0"]["bias"]) != 0
    assert_same(moved, np.tile(np.arange(6) == 0, (2, 1)))
    assert distance(*(x.params["actor"]["torso"] for x in (first, last))) > 0


def test_a_run_resumes_loads_and_exports(tmp_path):
    cfg = small(2, share_torso=True, rnn="gru", rnn_size=4, head_hidden=(4,), anneal_lr=False)
    parts = {"env": Walk(), "agent": Agent(torso=Block())}
    run(cfg, out=tmp_path, **parts)
    with pytest.raises(ValueError, match=r"the torso's gain was 1.0, and is 2.0"):
        resume(tmp_path, env=Walk(), agent=Agent(torso=Block(gain=2.0)))
    trained = resume(tmp_path, total_timesteps=2 * cfg.total_timesteps, **parts).policy
    with pytest.raises(ValueError, match=r"its own torso.*Agent\(torso=\.\.\.\)"):
        load_policy(tmp_path)
    policy = load_policy(tmp_path, agent=parts["agent"])
    assert_same(policy.params, trained.params)

    obs = np.random.default_rng(0).normal(size=(9, *policy.example_obs().shape)).astype("float32")
    session = onnxruntime.InferenceSession(export(policy, tmp_path / "policy.onnx"))
    action, state = session.run(None, {"obs": obs, "state_0": np.zeros((9, 4), "float32")})
    wanted, carry = jax.vmap(policy.act)(obs)
    assert_same(action, wanted)
    assert_close(state, carry["actor"][0])


def test_the_record_of_parts_tells_a_torso_from_none_and_is_as_before_without_one():
    def record(**modules):
        return recorded({}, {"agent": Agent(actor=Whole(3), **modules)}, ())

    assert [name for name in record() if "'s" not in name] == ["the actor", "the critic"]
    assert record(torso=Block())["the critic"] != record()["the critic"]
    assert as_settings(record(torso=Block())) == {"actor": "Whole", "torso": "Block"}


@pytest.mark.parametrize(
    ("agent", "settings", "reason"),
    [
        (None, {"head_hidden": (4,)}, "own torso is True"),
        (Agent(torso=Block()), {}, r"head_hidden is \(4,\)"),
        (Agent(torso=Block()), {"head_hidden": (4,), "activation": "relu"}, "activation is"),
        (Agent(torso=Block()), {"head_hidden": (4,), "hidden": (3,)}, None),
    ],
)
def test_a_policy_to_start_from_must_have_the_same_layers(agent, settings, reason):
    policy = shaped_policy(learner_of(Agent(torso=Block()), head_hidden=(4,)))
    learner = learner_of(agent, **settings)

    def start():
        jax.eval_shape(lambda x: learner.init(KEY, init_policy=x), policy)

    if reason is None:
        return start()
    with pytest.raises(ValueError, match=reason):
        start()


class NoArray(nn.Module):
    def __call__(self, obs):
        return {"features": obs}


@pytest.mark.parametrize(
    ("modules", "settings", "reason"),
    [
        ({"torso": jnp.tanh}, {}, "torso must be a Flax"),
        ({"torso": NoArray()}, {}, "must return an array of features"),
        ({"torso": nn.GRUCell(4)}, {}, "Set rnn"),
        ({"torso": Block()}, {"dtype": "bfloat16"}, "set it in the torso"),
        ({"torso": Block(), "critic": Whole(1)}, {"share_torso": True}, "cannot reach"),
        ({"torso": Block(), "actor": Whole(3), "critic": Whole(1)}, {}, "would do nothing"),
        ({"actor": Whole(3), "critic": Whole(1)}, {"head_hidden": (4,)}, "head_hidden adds"),
    ],
)
def test_what_has_no_meaning_is_refused(modules, settings, reason):
    with pytest.raises(ValueError, match=reason):
        learner_of(Agent(**modules), **settings)
