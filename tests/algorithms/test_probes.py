"""One probe for each way in which credit can go wrong, and the effect of each scaling option."""

import jax.numpy as jnp
import pytest
from gymnasium.spaces import Box, MultiDiscrete

from tests.helpers import assert_close, assert_same, probe, trained, value_of
from tests.toys import Bandit, Counter


def test_a_constant_reward():
    assert_close(
        value_of(trained(probe(), env=Bandit(lambda sign, action: 1.0)).policy, 1), 1, 0.02
    )


def test_a_reward_by_observation_is_valued_in_its_own_units():
    policy = trained(probe(reward_scale=2), env=Bandit(lambda sign, action: sign)).policy
    assert_close(jnp.array([value_of(policy, -1), value_of(policy, 1)]), [-1, 1], 0.025)
    assert_close(policy.replace(reward_scale=None).value([1.0])[0], 2, 0.05)


def test_a_delayed_reward():
    policy = trained(probe(gamma=0.5), env=Counter(length=3, ends_by=("terminated",))).policy
    assert_close(jnp.array([value_of(policy, t) for t in range(3)]), [1.75, 1.5, 1], 0.05)


@pytest.mark.parametrize("tail", [True, False])
def test_a_time_limit_is_not_an_ending_and_nor_is_the_rollouts_unless_asked(tail):
    class Forever(Counter):
        def step(self, key, state, action):
            state, now = super().step(key, state, action)
            return state, now.replace(obs=jnp.zeros(1))

    cfg = probe(gamma=0.5, num_steps=1, num_envs=64, bootstrap_tail=tail)
    assert_close(value_of(trained(cfg, env=Forever(length=2)).policy, 0), 2 if tail else 1, 0.05)


@pytest.mark.parametrize("settings", [{}, {"share_torso": True}, {"algorithm": "trpo"}])
def test_a_reward_by_action_and_observation(settings):
    out = trained(probe(**settings), env=Bandit(lambda sign, action: sign * (2 * action - 1)))
    assert out.metrics.episode_return[-1] > 0.95
    assert_close(value_of(out.policy, 1), 1, 0.1)


@pytest.mark.parametrize(
    "settings",
    [{}, {"action_dist": "tanh"}, {"action_dist": "beta"}, {"state_dependent_std": True}],
)
def test_a_continuous_action_within_odd_bounds(settings):
    def reward(sign, action):
        inside = ((action >= 2) & (action <= 10)).all()
        return jnp.where(inside, -jnp.square(action - jnp.array([6 + sign, 5])).sum(), jnp.nan)

    out = trained(probe(normalize_reward=True, **settings), env=Bandit(reward, Box(2, 10, (2,))))
    assert_close(out.policy.act([1.0])[0], [7, 5], 0.3)
    assert_close(out.policy.act([-1.0])[0], [5, 5], 0.3)
    assert out.metrics.action_std[-1] < out.metrics.action_std[0] / 2
    assert not out.metrics.env_errors.any()


def test_the_deviation_starts_at_init_std_and_stays_above_min_std():
    env = Bandit(lambda sign, action: -jnp.square(action).sum(), Box(-1, 1, (1,)))
    std = trained(probe(init_std=0.7, min_std=0.3, lr=0.03), env=env).metrics.action_std
    assert_close(std[0], 0.7)
    assert 0.3 <= std.min() <= std[-1] < 0.35


def test_a_state_dependent_deviation_is_narrow_only_where_it_matters():
    env = Bandit(lambda sign, action: (sign > 0) * -jnp.square(action).sum(), Box(-1, 1, (1,)))
    policy = trained(probe(state_dependent_std=True, ent_coef=0.02), env=env).policy
    narrow, wide = (policy.distribution([sign])[0].distribution.scale for sign in (1.0, -1.0))
    assert narrow < wide / 3


def test_multi_discrete_actions():
    def reward(sign, action):
        return (action == jnp.array([sign > 0, 2])).sum()

    policy = trained(probe(), env=Bandit(reward, MultiDiscrete([2, 3]))).policy
    assert_same(policy.act([1.0])[0], [1, 2])
    assert_same(policy.act([-1.0])[0], [0, 2])


def test_an_illegal_action_is_never_taken_however_well_it_pays():
    pays = jnp.array([0.0, 100.0, 1.0])
    env = Bandit(lambda _, action: pays[action[0]], MultiDiscrete([3]), action_mask=[1, 0, 1])
    out = trained(probe(eval_every=60, ent_coef=0.01), env=env)
    assert 0.95 < out.metrics.episode_return.max() <= 1
    assert_close(out.metrics.entropy[0], jnp.log(2), 0.05)
    assert_same(out.evals.returns, 1)
    assert out.policy.act([1.0], action_mask=[1, 0, 0])[0] == 0


def test_normalize_value_reaches_huge_values_and_reports_them_in_reward_units():
    env = Bandit(lambda sign, action: 5000 + 1000 * sign)
    assert_close(value_of(trained(probe(normalize_value=True), env=env).policy, 1), 6000, 30)
    assert value_of(trained(probe(), env=env).policy, 1) < 100
