"""Quick versions of the experiments in `benchmarks/extensions.py`, on one seed each."""

import jax
import jax.numpy as jnp
import pytest
from gymnasium.spaces import Box, Discrete

from benchmarks import extensions as experiments
from purejaxppo import make_learner
from purejaxppo.extensions import Distill, Mirror
from purejaxppo.wrappers import History
from tests.helpers import KEY, probe, small, trained
from tests.toys import Bandit, Cue, Walk


@pytest.mark.optimised
def test_rnd_finds_what_ppo_does_not():
    with_it, without = experiments.rnd(1, size=14, steps=150_000)["return"]
    assert with_it > 0.9 > 0.1 > without


@pytest.mark.optimised
def test_lagrangian_ends_at_its_limit_and_earns_what_that_allows():
    found = experiments.lagrangian(1, steps=200_000)
    assert 4.5 < found["cost"][0] < 5.5 < 15 < found["cost"][1]
    assert found["return"][0] > 9


@pytest.mark.optimised
def test_mirror_is_symmetric_and_no_slower():
    found = experiments.mirror(1, steps=50_000)
    assert found["mean asymmetry"][0] < min(0.03, found["mean asymmetry"][1] / 2)
    assert found["mean return in training"][0] > found["mean return in training"][1]


@pytest.mark.optimised
def test_a_student_is_sooner_with_a_teacher():
    with_it, without = experiments.distill(1, steps=25_000)["steps to 90%"]
    assert with_it < without


@pytest.mark.optimised
def test_a_curriculum_reaches_what_direct_training_does_not():
    assert experiments.curriculum(1, steps=100_000)["share that open it"] == (1, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "flip", "settings"),
    [(Discrete(2), lambda a: 1 - a, {}), (Box(-1, 1, (1,)), jnp.negative, {"action_dist": "beta"})],
)
def test_mirrored_samples_alone_teach_the_side_that_is_never_seen(space, flip, settings):
    class OneSided(Bandit):
        def reset(self, key):
            return jax.tree.map(jnp.abs, super().reset(key))

    env, mirror = (
        OneSided(lambda _, a: jnp.sum(a), space),
        Mirror(obs=jnp.negative, action=flip, coef=0.0),
    )
    policy = trained(probe(**settings), env=env, extensions={"mirror": mirror}).policy
    assert policy.act([1.0])[0] > 0.8
    assert flip(policy.act([-1.0])[0]) > 0.8


@pytest.mark.slow
def test_a_teacher_keeps_its_memory_across_rollouts_and_needs_no_history():
    teacher = trained(probe(rnn="gru", rnn_size=16), env=Cue()).policy
    cfg = probe(
        150, num_steps=3, reward_scale=1e-9, normalize_advantages=None
    )  # no reward to go by
    out = trained(cfg, env=History(Cue()), extensions={"teacher": Distill(teacher=teacher)})
    assert jnp.nanmean(out.metrics.episode_return[-8:]) > 0.9


@pytest.mark.slow
def test_a_teacher_that_does_not_fit_is_refused():
    learner = make_learner(small(), env=Walk())
    extensions = {"teacher": Distill(teacher=jax.jit(lambda: learner.policy(learner.init(KEY)))())}
    with pytest.raises(ValueError, match=r"teacher needs observations of shape \(3,\), not \(2,\)"):
        make_learner(small(), env=Cue(), extensions=extensions)
    with pytest.raises(ValueError, match="teacher acts by"):
        make_learner(small(), env=Walk(action_space=Discrete(4)), extensions=extensions)
