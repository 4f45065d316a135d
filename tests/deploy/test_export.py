"""Exported policies act as `policy.act` does, in onnxruntime and in JAX without this package."""

import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from flax import struct
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from jax import lax

from purejaxppo import Agent, TimeStep, make_learner
from purejaxppo.config.config import ACTIVATIONS
from purejaxppo.deploy.export import export
from purejaxppo.deploy.program import Program
from purejaxppo.deploy.translation import to_onnx
from tests.helpers import KEY, assert_close, run_of, small, trained
from tests.toys import Everything, Walk

slow = pytest.mark.slow
BOX = Box(np.float32([-1, 0, -np.inf]), np.float32([2, 0.5, np.inf]))
BOUNDED = Box(-1.0, 2.0, (2, 2))


class Shows:
    """Any pair of spaces."""

    def __init__(self, observation_space, action_space=None):
        self.observation_space = observation_space
        self.action_space = action_space or BOX

    def reset(self, key):
        return 0, TimeStep(obs=jax.tree.map(jnp.asarray, self.observation_space.sample()))

    def step(self, key, state, action):
        return self.reset(key)


def floats(*shape):
    return Box(-1.0, 1.0, shape)


def random_policy(env, agent=None, **settings):
    """Weights and moments that all matter. The real first ones are near zero, and slow to make."""
    learner = make_learner(small(**{"normalize_obs": True} | settings), env=env, agent=agent)
    shapes = jax.eval_shape(lambda: learner.policy(learner.init(KEY)))
    rng = np.random.default_rng(0)

    def weights(x):
        return rng.normal(0, np.prod(x.shape[:-1]) ** -0.5 if x.ndim > 1 else 0.5, x.shape)

    def filled(draw, tree):
        return jax.tree.map(lambda x: np.asarray(draw(x), x.dtype), tree)

    space = env.action_space
    return filled(lambda x: rng.uniform(0.5, 2, x.shape), shapes).replace(
        params=filled(weights, shapes.params),
        bounds=(space.low.ravel(), space.high.ravel()) if isinstance(space, Box) else None,
    )


def observations(policy, rng, batch):
    view = policy.model.actor_view
    obs = {
        f.name: rng.integers(f.categories, size=batch) + f.first
        if f.categories
        else rng.normal(1, 2, (batch, *f.shape))
        for f in view.fields
    }
    return jax.tree.map(np.float32, obs if view.is_dict else obs["obs"])


def session_of(model):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def loaded(path):
    """The file as a function that returns a list."""
    if path.suffix != ".onnx":
        call = jax.jit(jax.export.deserialize(bytearray(path.read_bytes())).call)
        return lambda *args: jax.tree.leaves(call(*args))
    session = session_of(path.read_bytes())
    names = [x.name for x in session.get_inputs()]
    return lambda *args: session.run(None, dict(zip(names, jax.tree.leaves(args), strict=True)))


def assert_acts_alike(policy, path, batches=(7,), **options):
    """Each side carries its own state over several steps."""
    run, rng = loaded(export(policy, path, **options)), np.random.default_rng(1)
    masked = options.get("action_mask", policy.origin.masked)
    policy = policy.replace(origin=policy.origin._replace(masked=masked))
    act = jax.jit(jax.vmap(lambda o, c, m: policy.act(o, carry=c, action_mask=m)))
    for batch in batches:
        carry = jax.tree.map(lambda x, n=batch: np.stack([x] * n), policy.initial_carry())
        state, actions = jax.tree.leaves(carry["actor"]), []
        for _ in range(4):
            obs = observations(policy, rng, batch)
            mask = rng.random((batch, policy.model.actions.num_outputs)) < 0.5 if masked else None
            expected, carry = act(obs, carry, mask)
            action, *state = run(obs, *[mask] * masked, *state)
            assert (action.shape, action.dtype) == (expected.shape, expected.dtype)
            assert_close((action, state), (expected, jax.tree.leaves(carry["actor"])), rtol=0)
            actions.extend(action)
        assert batch == 1 or len(np.unique(actions, axis=0)) > 1, "a constant action shows nothing"


def signature(path):
    session = session_of(path.read_bytes())
    sides = session.get_inputs(), session.get_outputs()
    return [[(x.name, x.shape, x.type) for x in side] for side in sides]


@pytest.fixture(scope="module")
def plain():
    return random_policy(Walk(action_space=BOX))


@pytest.fixture(scope="module")
def elaborate():
    settings = {"torso": "cnn", "layer_norm": True, "rnn": "lstm", "rnn_layers": 2, "rnn_size": 8}
    return random_policy(Everything(kind="multi"), **settings)


@pytest.mark.parametrize("file", ["policy.onnx", "policy.stablehlo"])
@pytest.mark.parametrize("name", ["plain", "elaborate"])
def test_one_file_takes_any_batch(name, file, request, tmp_path):
    assert_acts_alike(request.getfixturevalue(name), tmp_path / file, batches=(1, 7))


class Convolving(nn.Module):
    @nn.compact
    def __call__(self, obs):
        x = nn.relu(nn.Conv(4, (3, 3), strides=(2, 1))(obs))
        x = nn.GroupNorm(2)(nn.max_pool(x, (2, 2), (2, 2)))
        return nn.Dense(3)(x.ravel())


class Attending(nn.Module):
    @nn.compact
    def __call__(self, obs):
        x = obs + nn.Embed(5, 4)(obs.argmax(-1))
        x = nn.RMSNorm()(x + nn.MultiHeadDotProductAttention(2)(x))
        return nn.Dense(3)(x.mean(0))


@struct.dataclass
class Trace:
    hidden: jax.Array
    steps: jax.Array


class Remembering(nn.Module):
    outputs: int = 3

    def initialize_carry(self, key, input_shape):
        return Trace(jnp.zeros(6), jnp.int32(0))

    @nn.compact
    def __call__(self, carry, obs):
        hidden, x = nn.GRUCell(6)(carry.hidden, *jax.tree.leaves(obs))
        return Trace(hidden, carry.steps + 1), nn.Dense(self.outputs)(x) / (1 + carry.steps)


def case(name, env, *marks, **settings):
    return pytest.param(env, settings, id=name, marks=marks)


ODD_KEYS = Dict({"action_mask": floats(2), "arm/joint 0": floats(), "é": Discrete(4, start=2)})
CASES = [
    case("discrete", Walk(action_space=Discrete(12, start=-3)), normalize_obs=False),
    case("masked gru", Everything(), rnn="gru", rnn_layers=2, share_torso=True),
    case("mingru", Walk(action_space=BOX), rnn="mingru", rnn_layers=2),
    case("tanh", Walk(action_space=BOUNDED), action_dist="tanh", state_dependent_std=True),
    case("beta", Walk(action_space=BOUNDED), action_dist="beta"),
    case("discrete observation", Shows(Discrete(5, start=-1))),
    case("odd keys", Shows(ODD_KEYS)),
    case("own convolutions", Shows(floats(7, 6, 2)), agent=Agent(actor=Convolving())),
    case("own memory", Shows(floats(3)), agent=Agent(actor=Remembering())),
    case("own attention", Shows(floats(5, 4)), slow, agent=Agent(actor=Attending())),
    case("large image", Shows(floats(38, 36)), slow, torso="cnn", activation="relu"),
    case("grid of choices", Walk(action_space=MultiDiscrete([[2, 9], [3, 4]])), slow),
    case("scalar action", Walk(action_space=floats()), slow, hidden=(), min_std=0.1),
    case("agents", Everything(kind="box", num_agents=2), slow, actor_obs="image"),
]


@pytest.mark.parametrize("file", ["policy.onnx", pytest.param("policy.stablehlo", marks=slow)])
@pytest.mark.parametrize(("env", "settings"), CASES)
def test_it_acts_as_the_policy_does(env, settings, file, tmp_path):
    assert_acts_alike(random_policy(env, **settings), tmp_path / file)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation(activation, tmp_path):
    policy = random_policy(Walk(action_space=BOX), activation=activation)
    assert_acts_alike(policy, tmp_path / "policy.onnx")


@slow
@pytest.mark.parametrize("file", ["policy.onnx", "policy.stablehlo"])
def test_a_trained_policy(file, tmp_path):
    cfg = small(20, env="Pendulum-v1", normalize_obs=True, rnn="gru", lr=1e-2)
    assert_acts_alike(trained(cfg).policy, tmp_path / file)


def test_the_names_shapes_and_types_are_as_documented(plain, elaborate, tmp_path):
    real = "tensor(float)"
    assert signature(export(plain, tmp_path / "a.onnx")) == [
        [("obs", ["batch", 3], real)],
        [("action", ["batch", 3], real)],
    ]
    inputs, outputs = signature(export(elaborate, tmp_path / "b.ONNX"))
    assert inputs == [
        ("obs_image", ["batch", 4, 4, 2], real),
        ("obs_secret", ["batch", 2], real),
        ("action_mask", ["batch", 5], "tensor(bool)"),
        *((f"state_{i}", ["batch", 8], real) for i in range(4)),
    ]
    assert outputs == [
        ("action", ["batch", 2], "tensor(int32)"),
        *((f"next_state_{i}", ["batch", 8], real) for i in range(4)),
    ]


def test_nothing_of_the_critic_is_exported(tmp_path):
    agent = Agent(critic=Remembering(outputs=1))
    policy = random_policy(Everything(kind="box"), agent, actor_obs="image", critic_obs="secret")
    inputs, outputs = signature(export(policy, tmp_path / "policy.onnx"))
    assert [name for name, *_ in inputs + outputs] == ["obs_image", "action"]


@pytest.mark.parametrize(("env", "masked"), [(Walk(), True), (Everything(), False)])
def test_masks_can_be_added_or_left_out(env, masked, tmp_path):
    policy = random_policy(env)
    assert policy.origin.masked != masked
    assert_acts_alike(policy, tmp_path / "policy.onnx", action_mask=masked)


def test_stablehlo_runs_without_this_package(plain, tmp_path):
    path = export(plain, str(tmp_path / "new" / "policy.bin"))
    obs = observations(plain, np.random.default_rng(0), 5)
    np.save(tmp_path / "obs.npy", obs)
    code = f"""
import sys
sys.modules["purejaxppo"] = sys.modules["flax"] = None
import jax, numpy as np
exported = jax.export.deserialize(bytearray(open({str(path)!r}, "rb").read()))
assert exported.platforms == ("cpu", "cuda", "tpu")
np.save("actions.npy", exported.call(np.load("obs.npy")))
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert_close(np.load(tmp_path / "actions.npy"), jax.vmap(plain.act)(obs)[0])


def window(x, start, combine):
    return lax.reduce_window(x, start, combine, (2, 2), (1, 2), "SAME", None, (1, 2))


def index(x):
    return x.ravel().argmax() - 3  # sometimes negative, and often too large


KERNEL = np.random.default_rng(0).normal(size=(2, 2, 6)).astype(np.float32)
# What users' modules may do with x [3, 4].
FUNCTIONS = {
    "arithmetic": lambda x: [
        *(f(x) for f in (jnp.sin, jnp.cos, jnp.arctan, jnp.floor, jnp.ceil, jnp.round, jnp.sign)),
        *(x**0, (x + 9) ** -2, jnp.abs(x) ** 0.3, x % 0.7, index(x) // 2, index(x) % 4),
        *(lax.clamp(-0.5, x, 0.2), nn.gelu(x, approximate=False), nn.softmax(x), jnp.square(x)),
        *(1e6 * jnp.log1p(1e-6 * x), jnp.log2(x * x + 0.5)),
    ],
    "logic": lambda x: [
        *((x > 0) ^ (x <= 1), (x >= 0) | (x < -1), (x > 0) > (x > 1), jnp.maximum(x > 1, x < 0)),
        *(jnp.where(x > 0, x > 1, x < -1), jnp.isfinite(jnp.log(x)), jnp.isnan(jnp.sqrt(x))),
    ],
    "reductions": lambda x: [
        *(x.min(0), x.prod(1), x.sum(()), x.argmin(0), (x > 0).argmax(1), x.var()),
        *((x > 0).any(0), (x > 0).all(0), x.cumsum(1), lax.cumsum(x, 0, reverse=True)),
    ],
    "shapes": lambda x: [
        *(x[::-1, 1::2], jnp.tile(x, (2, 3)), jnp.pad(x, ((1, 0), (2, 3)), constant_values=2)),
        *(jnp.roll(x, 1, 1), lax.reshape(x, (2, 6), (1, 0)), jnp.tril(x), x[:0].ravel()),
    ],
    "indexing": lambda x: [
        *(x[index(x)], x[:, np.array([3, 0, 0])], jnp.take(x, index(x), 1, fill_value=7)),
        *(jnp.take_along_axis(x, x.argmax(0)[None], 0), jnp.asarray(KERNEL)[:, index(x)]),
        *(lax.dynamic_slice(x, (1, 9), (2, 2)), lax.dynamic_slice(x, (index(x), 1), (2, 2))),
    ],
    "products": lambda x: [
        *(x @ x.T, x[:2, :2] @ KERNEL, KERNEL[0].T @ x[:2], x @ KERNEL[0, 0, :4]),
        lax.conv_general_dilated(
            x[None], KERNEL, (2,), [(2, 1)], None, (2,), ("NWC", "WIO", "NCW"), 2
        ),
    ],
    "pooling": lambda x: [
        window(x, *how) for how in ((0.0, lax.add), (-np.inf, lax.max), (np.inf, lax.min))
    ],
    "control": lambda x: [
        lax.scan(lambda c, row: (c * x[0] + row, c.sum()), x[1], x, reverse=True),
        lax.fori_loop(0, 3, lambda i, y: jnp.tanh(y + i), x),
        lax.cond(x[0, 0] > 0, jnp.sin, jnp.cos, x),
        lax.switch(index(x), [jnp.sin, jnp.cos, jnp.tanh], x),
        lax.switch(1, [jnp.sin, jnp.cos], x),
        jax.checkpoint(jnp.sin)(lax.stop_gradient(x)),
        jax.grad(lambda y: (y * jnp.sin(y)).sum())(x),
    ],
}


def translated(function):
    """A function of x [3, 4] as an ONNX model of a batch."""
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 3, 4"), np.float32)
    count = len(jax.tree.leaves(jax.eval_shape(jax.vmap(function), spec)))
    names = [f"y{i}" for i in range(count)]
    return to_onnx(Program(jax.vmap(function), (spec,), ["x"], names)).SerializeToString()


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_primitives_keep_their_meaning(function):
    x = np.random.default_rng(0).normal(size=(16, 3, 4)).astype(np.float32)
    results = session_of(translated(function)).run(None, {"x": x})
    expected = jax.tree.leaves(jax.jit(jax.vmap(function))(x))
    assert [(y.shape, y.dtype) for y in results] == [(y.shape, y.dtype) for y in expected]
    assert_close(tuple(results), tuple(expected))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.astype(jnp.bfloat16), "type bfloat16"),
        (lambda x: index(x) & 1, "'and' on integers"),
        (lax.round, "'round' with ties away"),
        (lambda x: lax.pad(x, 0.0, [(0, 0, 1)] * 2), "'pad' between"),
        (lambda x: lax.conv_transpose(x[None, :, :2], KERNEL, (2,), "SAME"), "transposed"),
        (lambda x: lax.reduce_window(x, 0.0, lax.add, (2, 2), (1, 1), "VALID", (2, 2)), "dilation"),
        (lambda x: lax.while_loop(lambda y: y.sum() < 9, jnp.exp, x), "'while'"),
    ],
)
def test_what_onnx_would_get_wrong_is_refused(function, message):
    with pytest.raises(ValueError, match=message):
        translated(function)


def test_an_unknown_primitive_is_named_and_its_cure_works(tmp_path):
    class Sorting(nn.Module):
        def __call__(self, obs):
            return jnp.sort(obs)

    policy, path = (
        random_policy(Walk(action_space=BOX), Agent(actor=Sorting())),
        tmp_path / "p.onnx",
    )
    path.write_text("the old file")
    with pytest.raises(ValueError, match=r"primitive 'sort'.*StableHLO"):
        export(policy, path)
    assert path.read_text() == "the old file"
    assert_acts_alike(policy, tmp_path / "p.stablehlo")


@pytest.mark.parametrize("name", ["p.onnx", "p.stablehlo"])
def test_a_forgotten_print_is_named(name, tmp_path):
    class Printing(nn.Module):
        def __call__(self, obs):
            jax.debug.print("{}", obs)
            return obs

    with pytest.raises(ValueError, match=r"jax\.debug\.print"):
        export(random_policy(Walk(action_space=BOX), Agent(actor=Printing())), tmp_path / name)


@pytest.mark.parametrize(
    ("space", "mask", "legal"),
    [(Discrete(3), [0, 0, 1], 2), (MultiDiscrete([2, 3]), [0, 1, 0, 0, 1], [1, 2])],
)
def test_a_nan_in_the_observation_leads_to_no_masked_action(space, mask, legal, tmp_path):
    policy, mask = random_policy(Walk(action_space=space)), np.array([mask], bool)
    obs = np.full((1, *policy.model.actor_view.example().shape), np.nan, np.float32)
    session = onnxruntime.InferenceSession(export(policy, tmp_path / "p.onnx", action_mask=True))
    assert session.run(None, {"obs": obs, "action_mask": mask})[0].tolist() == [legal]
    for key in (None, KEY):
        assert policy.act(obs[0], key=key, action_mask=mask[0])[0].tolist() == legal


def test_mistakes_are_explained(plain, tmp_path):
    path, seeds = tmp_path / "policy.onnx", jax.tree.map(lambda x: np.stack([x] * 3), plain)
    for policy, out, mask, message in [
        (plain.params, path, None, "needs a policy.*not dict"),
        (seeds, path, None, r"batch of policies of shape \(3,\)"),
        (plain, path, True, "no meaning for a Box"),
        (plain, path, [True, False], "True, False or None"),
        (plain, tmp_path, None, "is a folder"),
    ]:
        with pytest.raises(ValueError, match=message):
            export(policy, out, action_mask=mask)
    assert not any(tmp_path.iterdir())
    assert export(run_of(seeds, 0), path) == path


def test_only_onnx_needs_the_extra(plain, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "purejaxppo.deploy.translation")
    with pytest.raises(ValueError, match=r"\[onnx\]"):
        export(plain, tmp_path / "policy.onnx")
    assert export(plain, tmp_path / "policy.stablehlo").exists()


@pytest.mark.parametrize("name", ["x.npz", "x.PT", "x.safetensors"])
def test_the_suffix_of_another_format_is_refused(plain, name, tmp_path):
    with pytest.raises(ValueError, match="stands for another format"):
        export(plain, tmp_path / name)
    assert not list(tmp_path.iterdir())
