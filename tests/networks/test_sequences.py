"""A user's recurrent module that also takes whole sequences."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest
from flax import nnx

from purejaxppo import Agent, make_learner
from tests.helpers import KEY, assert_close, small, trained
from tests.toys import Walk


def faded(carry, added, start):
    """Every h = h' / 2 + added."""
    kept = jnp.where(start, 0, 0.5)[:, None]
    kept, added = jax.lax.associative_scan(
        lambda a, b: (a[0] * b[0], b[0] * a[1] + b[1]), (kept, added)
    )
    return kept * carry + added


class Stepping(nn.Module):
    outputs: int = 1

    def setup(self):
        self.read = nn.Dense(4)
        self.head = nn.Dense(self.outputs, kernel_init=nn.initializers.zeros)

    def initialize_carry(self, key, input_shape):
        return jnp.zeros(4)

    def __call__(self, carry, obs):
        carry = carry / 2 + self.read(obs)
        return carry, self.head(carry)


class Fading(Stepping):
    mistake: str = ""

    def sequence(self, carry, obs, start):
        carry = carry * (self.mistake != "drops the carry")
        start = start & (self.mistake != "ignores start")
        carries = faded(carry, self.read(obs), start)
        outputs = self.head(-carries if self.mistake == "other outputs" else carries)
        return carries[-1] if self.mistake == "last carry" else carries, outputs


class Startless(Stepping):
    def sequence(self, carry, obs):
        return carry, obs


class FadingNNX(nnx.Module):
    def __init__(self, rngs, sign=1):
        self.read, self.sign = nnx.Linear(3, 1, rngs=rngs), sign

    def initialize_carry(self, input_shape, rngs):
        return jnp.zeros(1)

    def __call__(self, carry, obs):
        return (carry / 2 + self.read(obs),) * 2

    def sequence(self, carry, obs, start):
        return (faded(carry, self.sign * self.read(obs), start),) * 2


def learner_of(critic):
    return make_learner(small(), env=Walk(), agent=Agent(critic=critic))


@pytest.mark.slow
def test_it_learns_what_single_steps_learn():
    cfg = small(2, max_episode_steps=3, lr=0.01)
    whole, steps = (
        trained(cfg, env=Walk(), agent=Agent(actor=kind(3), critic=kind()))
        for kind in (Fading, Stepping)
    )
    assert_close(whole.policy.params, steps.policy.params, atol=1e-4)
    assert_close(whole.metrics.value_loss, steps.metrics.value_loss, atol=1e-4)


@pytest.mark.parametrize(("critic", "loops"), [(Stepping(), 1), (Fading(), 0), (FadingNNX, 0)])
def test_learning_uses_it_in_place_of_a_loop(critic, loops):
    def values():  # which builds the trainer inside a trace
        learner = learner_of(critic)
        state = jax.tree.map(jnp.zeros_like, jax.eval_shape(learner.init, KEY))
        obs, start = jnp.ones((5, 4, 3)), jnp.zeros((5, 4), bool)
        return learner.policy(state).values(obs, state.episodes.carry["critic"], start)

    assert str(jax.make_jaxpr(values)()).count("scan[") == loops


@pytest.mark.parametrize(
    ("critic", "cause"),
    [
        (Fading(mistake="drops the carry"), r"start=\[0, 0, 0, 1, 1, 0, 0\], the carry of step 0"),
        (Fading(mistake="ignores start"), r"start=\[1, 0, 0, 0, 0, 1, 0\], the carry of step 0"),
        (Fading(mistake="other outputs"), "the output of step 0"),
        (Fading(mistake="last carry"), r"returns \('float32\[4\]'.* give \('float32\[7, 4\]'"),
        (Startless(), "raised TypeError"),
        (lambda rngs: FadingNNX(rngs, sign=-1), "the carry of step 0"),
    ],
)
def test_a_mistake_in_it_is_refused_when_the_trainer_is_built(critic, cause):
    with pytest.raises(ValueError, match=f"The critic's sequence.*{cause}"):
        learner_of(critic)
