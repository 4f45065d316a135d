"""Quick versions of the experiments in `benchmarks/extensions.py`, on one seed each."""

import jax
import jax.numpy as jnp
import pytest
from gymnasium.spaces import Box, Discrete

from benchmarks import extensions as experiments
from purejaxppo import Config, TimeStep, make_learner, make_train
from purejaxppo.extensions import Distill, Lagrangian, Mirror
from purejaxppo.trees import fold
from purejaxppo.wrappers import History
from tests.helpers import KEY, assert_close, distance, probe, small, trained
from tests.toys import Bandit, Cue, Walk


@pytest.mark.slow
def test_rnd_finds_what_ppo_does_not():
    with_it, without = experiments.rnd(1, size=14, steps=150_000)["return"]
    assert with_it > 0.9 > 0.1 > without


@pytest.mark.slow
def test_lagrangian_ends_at_its_limit_and_earns_what_that_allows():
    found = experiments.lagrangian(1, steps=200_000)
    assert 4.5 < found["cost"][0] < 5.5 < 15 < found["cost"][1]
    assert found["return"][0] > 9


@pytest.mark.slow
def test_mirror_is_symmetric_and_no_slower():
    found = experiments.mirror(1, steps=50_000)
    assert found["mean asymmetry"][0] < min(0.03, found["mean asymmetry"][1] / 2)
    assert found["mean return in training"][0] > found["mean return in training"][1]


@pytest.mark.slow
def test_a_student_is_sooner_with_a_teacher():
    with_it, without = experiments.distill(1, steps=25_000)["steps to 90%"]
    assert with_it < without


@pytest.mark.slow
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


class LongCue:
    """Shows a sign once, and pays for naming it at the last of 16 steps."""

    action_space = Discrete(2)

    def reset(self, key):
        sign = jax.random.rademacher(key, (), float)
        return (sign, 0), TimeStep(jnp.array([sign, 0.0]))

    def step(self, key, state, action):
        sign, time = state[0], state[1] + 1
        reward, obs = (time == 16) * sign * (2 * action - 1), jnp.array([0.0, time / 16])
        return (sign, time), TimeStep(obs, reward=reward, terminated=time == 16)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"rnn": "gru"}, {"rnn": "transformer", "share_torso": True}])
def test_a_mirror_keeps_a_memory_of_its_own_across_rollouts(settings):
    flip = jnp.array([-1, 1])
    mirror = Mirror(obs=lambda obs: obs * flip, action=lambda action: 1 - action)
    cfg = small(num_steps=4, lr=0.0, rnn_size=8, **settings)
    learner = make_learner(cfg, env=LongCue(), extensions={"mirror": mirror})

    def step(state, _):
        state, rollout = learner.collect(state)
        return learner.update(state, rollout)[0], (rollout.obs, rollout.start)

    first = jax.jit(learner.init)(KEY)
    last, seen = jax.jit(lambda: jax.lax.scan(step, first, length=3))()
    obs, start = fold(seen)
    wanted = jax.jit(learner.policy(last).remembered)(obs * flip, first.episodes.carry, start)
    assert_close(last.extensions["mirror"], wanted)
    assert distance(wanted, last.episodes.carry) > 1e-3


@pytest.mark.slow
def test_a_mirror_does_not_spoil_what_a_memory_learns():
    mirror = Mirror(obs=lambda obs: obs * jnp.array([-1, 1]), action=lambda action: 1 - action)
    cfg = probe(400, rnn="gru", rnn_size=16, num_steps=3, lr=3e-3)
    out = trained(cfg, env=Cue(), extensions={"mirror": mirror})
    # At a constant rate some seeds dip now and then. With a wrong mirror every seed has 0.
    assert jnp.nanmedian(out.metrics.episode_return[-200:]) > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "tanh", "beta"])
def test_a_student_with_other_bounds_learns_the_teachers_action(family):
    narrow = Bandit(lambda sign, x: -jnp.square(x[0] - 0.56 * sign), Box(-1.0, 1.0, (1,)))
    teacher = trained(probe(action_dist=family), env=narrow).policy
    wide, extensions = Bandit(lambda *_: 0.0, Box(-2.0, 3.0, (1,))), {"t": Distill(teacher=teacher)}
    cfg = probe(100, action_dist=family, normalize_advantages=None, vf_coef=0)
    student = trained(cfg.replace(reward_scale=1e-9), env=wide, extensions=extensions).policy
    for sign in (-1.0, 1.0):
        assert_close(student.act([sign])[0], teacher.act([sign])[0], atol=0.06)


class Ledge:
    """For ten steps, it pays for being near a target that it shows. Only far beyond is a cost."""

    action_space = Box(-1.0, 1.0, (1,))

    def reset(self, key):
        target = jax.random.uniform(key, (1,), minval=-0.5, maxval=0.5)
        return (target, 0), TimeStep(target)

    def step(self, key, state, action):
        (target, time), ((new, _), seen) = state, self.reset(key)
        reward, info = 1 - jnp.abs(action - target)[0], {"cost": action[0] > 0.8}
        return (new, time + 1), seen.replace(reward=reward, terminated=time == 9, info=info)


@pytest.mark.optimised
def test_a_limit_of_zero_costs_nothing_where_safety_is_free():
    train = make_train(
        Config(total_timesteps=500_000), env=Ledge(), extensions={"safe": Lagrangian(limit=0.0)}
    )
    outs = jax.jit(jax.vmap(lambda x: train(KEY, **{"safe.limit": x})))(jnp.array([0.0, 0.1]))
    strict, lenient = outs.metrics.episode_return[:, -5:].mean(1)
    assert strict > lenient - 0.1
    assert outs.metrics.episode_info["cost"][0, -10:].max() == 0
    assert outs.metrics.info["safe/multiplier"][0, -1] == 0
