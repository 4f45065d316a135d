"""An objective of one's own, and fields that are pytrees."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

from purejaxppo import make_learner, make_train
from tests.helpers import KEY, assert_close, distance, run_of, small, trained
from tests.toys import Walk


@struct.dataclass
class Clipped:
    """PPO's own, with its clip in a pytree."""

    ends: dict = struct.field(default_factory=lambda: {"low": 0.8, "high": np.array([1.2])})

    def surrogate(self, ratio, advantage):
        clipped = jnp.clip(ratio, self.ends["low"], self.ends["high"][0])
        return jnp.minimum(ratio * advantage, clipped * advantage)


@pytest.mark.parametrize("rnn", [None, pytest.param("gru", marks=pytest.mark.slow)])
def test_ppos_objective_written_as_a_surrogate_gives_ppos_weights_at_each_traced_clip(rnn):
    cfg, clips = small(2, lr=0.03, kernels="xla", rnn=rnn, rnn_size=4), jnp.array([0.02, 0.3])
    own = make_train(cfg, env=Walk(), extensions={"own": Clipped()})
    plain = make_train(cfg, env=Walk())

    def both(clip):
        ends = {"low": 1 - clip, "high": 1 + clip[None]}
        outs = own(KEY, **{"own.ends": ends}), plain(KEY, clip_eps=clip)
        return [(out.policy.params, out.metrics.policy_loss) for out in outs]

    ours, theirs = jax.jit(jax.vmap(both))(clips)
    assert_close(ours, theirs)
    assert distance(run_of(ours, 0), run_of(ours, 1)) > 0.01


def test_it_replaces_the_clipped_term_is_reported_and_may_ask_for_state_and_settings():
    class Flat:
        def init(self, key, rollout):
            return None, 3.0

        def surrogate(self, ratio, advantage, state, settings):
            return 0 * ratio + state * settings["gamma"]

    cfg = small(gamma=0.5)
    learner = make_learner(cfg, env=Walk(), extensions={"flat": Flat()})
    assert "the surrogate of flat" in str(learner.kernels)
    out = trained(cfg, env=Walk(), extensions={"flat": Flat()})
    assert_close(out.metrics.policy_loss, [-1.5])
    assert out.metrics.actor_grad_norm == 0


def test_a_pytree_is_in_no_state_until_it_is_given_a_value_and_must_then_fit():
    learner = make_learner(small(), env=Walk(), extensions={"own": Clipped()})

    def settings(**given):
        return jax.eval_shape(lambda: learner.init(KEY, **given)).settings

    assert "own.ends" not in settings()
    assert settings(**{"own.ends": {"low": 1, "high": 2}})["own.ends"]["high"].shape == (1,)
    with pytest.raises(ValueError, match=r"'own\.ends' has the structure"):
        settings(**{"own.ends": {"low": 1}})
    with pytest.raises(ValueError, match=r"own\.ends\['high'\].* has shape \(1,\), not \(2,\)"):
        settings(**{"own.ends": {"low": 1, "high": np.ones(2)}})


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        (
            {"surrogate": lambda self, ratio, advantage: ratio.mean()},
            r"Mine\.surrogate .* each sample",
        ),
        (
            {"surrogate": lambda self, ratio, advantage: (ratio, {})},
            r"Mine\.surrogate .* not tuple",
        ),
        ({"surrogate": lambda self, ratio: ratio}, r"Mine\.surrogate must take"),
        ({"surogate": lambda self, ratio, advantage: ratio}, "Mine: .*Did you mean 'surrogate'"),
        (
            {"choose_level": lambda self, state, level, key: {}},
            r"Mine\.choose_level returns a level",
        ),
        ({"choose_level": lambda self, level: level}, r"Mine\.choose_level must take"),
    ],
)
def test_a_mistake_is_named_when_the_trainer_is_built(methods, message):
    with pytest.raises(ValueError, match=message):
        make_learner(small(), env=Walk(), extensions={"mine": type("Mine", (), methods)()})


def test_two_surrogates_are_refused():
    with pytest.raises(ValueError, match="not a and b"):
        make_learner(small(), env=Walk(), extensions={"a": Clipped(), "b": Clipped()})
