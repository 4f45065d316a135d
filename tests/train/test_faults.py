"""Simulators that explode, inputs that never vary, and other ways to a silently wrong number."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnasium.spaces import Box, Discrete

from purejaxppo import Config, TimeStep, evaluate, make_learner, plot, resume, run, sweep
from purejaxppo.maths.statistics import Moments
from tests.commands import scalars, table
from tests.helpers import KEY, assert_close, assert_same, collected, probe, small, trained
from tests.toys import Bandit, Counter


@struct.dataclass
class Copy:
    """Pays for repeating the number that it shows. Each instance's third step may explode."""

    reward_glitch: float = 0.0
    obs_glitch: float = 0.0
    second_input: float = 0.0
    unit: float = 1.0
    action_space = Box(-1.0, 1.0, (1,))

    def reset(self, key):
        x = jax.random.uniform(key, minval=-1)
        return (x, 0, 0), TimeStep(jnp.array([x, self.second_input]))

    def carry_over(self, last, fresh):
        return *fresh[:2], last[2]

    def step(self, key, state, action):
        (x, time, age), (new, chance) = state, jax.random.uniform(key, (2,), minval=-1)
        glitch = (age == 2) & (chance > 0.6)
        reward = glitch * self.reward_glitch - self.unit * jnp.square(action[0] - x)
        obs = jnp.array([new + glitch * self.obs_glitch, self.second_input])
        return (new, time + 1, age + 1), TimeStep(obs, reward=reward, terminated=time == 15)


@pytest.fixture(scope="module")
def copying():
    """The first update's metrics, and the score with the second input at 0 and at 0.001."""
    learner = make_learner(Config(total_timesteps=50 * 2048), env=Copy())

    @jax.jit
    def outcome(changes):
        first = learner.init(KEY, env_params=changes)
        last, metrics = jax.lax.scan(lambda state, _: learner.step(state), first, length=50)
        policy, x = learner.policy(last), jnp.linspace(-1, 1, 64)

        def score(second):
            actions = jax.vmap(lambda x: policy.act(jnp.array([x, second]))[0][0])(x)
            return -16 * jnp.square(actions - x).mean()

        return jax.tree.map(lambda x: x[0], metrics), score(0.0), score(0.001)

    return lambda **changes: outcome(learner.task.params | jax.tree.map(np.float32, changes))


@pytest.mark.parametrize("field", ["reward_glitch", "obs_glitch"])
@pytest.mark.parametrize("size", [-1e4, 1e6, -1e10, 1e30])
def test_a_few_huge_numbers_do_not_end_learning(copying, field, size):
    first, score, _ = copying(**{field: size})
    assert score > -0.1
    assert (first.env_errors > 0) == (abs(size) > 1e7)
    assert abs(size) < 1e7 or -20 < first.episode_return < 0


def test_rewards_that_are_all_huge_are_no_fault(copying):
    first, score, _ = copying(unit=1e10)
    assert first.env_errors == 0
    assert score > -0.1


def test_an_input_that_never_varied_may_change_a_little(copying):
    _, usual, changed = copying()
    assert_close(changed, usual, atol=0.01)


@pytest.mark.parametrize("constant", [0.0, 0.3, -77.7, 12345.678])
def test_a_constant_is_divided_by_its_size(constant):
    x = jnp.full((4000, 1), constant)
    moments = Moments.create((1,)).update(x, jnp.ones(4000, bool)).update(x, jnp.ones(4000, bool))
    assert_close(moments.standardize(x[0] + 0.1), 0.1 / max(abs(constant), 1), rtol=0.01)


def test_a_rare_large_reward_soon_has_its_whole_weight_in_the_moments():
    x, moments = jnp.full(1000, -1.0).at[0].set(1e5), Moments.create()
    for _ in range(100):
        moments = moments.update(x, jnp.ones(1000, bool))
    assert_close(moments.scale, x.std(), rtol=0.1)


@pytest.mark.parametrize(("low", "high", "best"), [(3, np.inf, 4.5), (-np.inf, -20, -21.5)])
def test_a_box_with_one_bound_starts_inside_it(low, high, best):
    env = Bandit(lambda _, action: -jnp.square(action - best).sum(), Box(low, high, (1,)))
    out = trained(probe(), env=env)
    assert_close(out.policy.act([1.0])[0], [best], 0.1)
    # The first mean is two deviations inside, which leaves 2.3% of a Gaussian beyond the bound.
    assert_close(out.metrics.action_saturation[0], 0.023, 0.02)


class Resting:
    """The second agent acts once, and then only watches an odd number until the time limit."""

    action_space, num_agents, max_episode_steps = Discrete(2), 2, 4

    def reset(self, key):
        return 0, TimeStep(jnp.zeros((2, 1)))

    def step(self, key, state, action):
        return 0, TimeStep(jnp.array([[0.0], [5.0]]), reward=jnp.zeros(2), active=[True, False])


@pytest.mark.parametrize("kernels", ["auto", "xla"])
def test_no_target_rests_on_a_value_that_is_never_learned(kernels):
    learner = make_learner(probe(gamma=0.5, kernels=kernels), env=Resting())

    @jax.jit
    def values():
        first = learner.init(KEY)
        last = jax.lax.scan(lambda state, _: learner.step(state), first, length=60)[0]
        return [learner.policy(state).value([5.0])[0] for state in (first, last)]

    untrained, learned = values()
    assert abs(untrained) > 0.3
    assert abs(learned) < 0.01


@struct.dataclass
class Costly:
    """Costs 1 at each of 100 steps, unless it gives a NaN or a huge reward."""

    nan_chance: float = 0.0
    jackpot_chance: float = 0.0
    action_space = Discrete(2)
    max_episode_steps = 100

    def reset(self, key):
        return 0, TimeStep(jnp.zeros(1))

    def step(self, key, state, action):
        chance = jax.random.uniform(key)
        obs = jnp.where(chance < self.nan_chance, jnp.nan, jnp.zeros(1))
        return 0, TimeStep(obs, reward=jnp.where(chance < self.jackpot_chance, 1e12, -1.0))


@pytest.mark.parametrize("fault", [{"nan_chance": 0.01}, {"jackpot_chance": 0.001}])
def test_a_broken_episode_counts_as_the_lowest(fault):
    learner = make_learner(small(), env=Costly())
    policy = jax.jit(lambda: learner.policy(learner.init(KEY)))()
    result = evaluate(policy, Costly(**fault), KEY)
    assert 0 < result.broken.sum() < 128
    assert_same(result.cut, result.broken)
    assert_same(result.returns, -100)


@pytest.mark.slow
def test_a_sweep_never_prefers_a_broken_environment():
    grid = {"env_params.nan_chance": [0.5, 0.05, 0.0]}
    with pytest.warns(UserWarning, match="failed in 25. of the episodes"):
        result = sweep(small(), env=Costly(), grid=grid, progress=False)
    assert_close(result.summary()["iqm"].to_numpy(), -100)
    assert result.summary()["broken"].tolist()[::2] == [128, 0]
    assert result.best.changes == {"env_params.nan_chance": 0.0}


class Succeeds(Counter):
    def step(self, key, state, action):
        state, now = super().step(key, state, action)
        return state, now.replace(info={"success": state == self.length, "=steps": 1})


def test_info_is_summed_over_episodes_that_span_rollouts():
    out = trained(small(5, eval_every=5, eval_episodes=2), env=Succeeds(length=20))
    assert_same(out.metrics.episode_info["success"], [np.nan, np.nan, 1, np.nan, 1], nan=True)
    assert_same(out.metrics.episode_info["=steps"][2::2], 20)
    assert_same(out.evals.info, {"success": np.ones((1, 2)), "=steps": np.full((1, 2), 20)})
    assert_same(out.evals.agent_returns, np.full((1, 2, 1), 20))


def test_each_agent_has_a_return():
    class Unequal(Resting):
        def step(self, key, state, action):
            return 0, TimeStep(jnp.zeros((2, 1)), reward=jnp.array([1.0, -2.0]))

    learner, state, _ = collected(small(), env=Unequal())
    result = evaluate(learner.policy(state), Unequal(), KEY, num_episodes=1)
    assert_same((result.agent_returns, result.returns), (np.array([[4, -8]]), np.array([-2])))


@pytest.mark.slow
def test_episode_info_reaches_the_logs_and_a_run_without_it_resumes(tmp_path, monkeypatch, recwarn):
    from purejaxppo.experiments.saving import checkpoints

    env, cfg = Succeeds(length=12), small(2, eval_every=2, eval_episodes=2)
    run(cfg, env=env, out=tmp_path, progress=False)
    assert scalars(tmp_path, "episode_info/success") == [(64, 1)]
    assert scalars(tmp_path, "eval_info/success") == [(64, 1)]
    assert plot(tmp_path, metric="episode_info/success").axes[0].lines[0].get_ydata() == [1]

    last = checkpoints.latest(tmp_path)
    kept = {k: x for k, x in last.arrays.items() if "episode_info" not in k and "best.l" not in k}
    monkeypatch.setattr(checkpoints, "latest", lambda _: last._replace(arrays=kept))
    older = table(tmp_path).filter(regex="^(?!episode_info|eval_info)")
    older.to_csv(tmp_path / "metrics.csv", index=False)
    resume(tmp_path, env=env, total_timesteps=3 * 32, progress=False)
    assert_same(table(tmp_path)["episode_info/success"].to_numpy(), [np.nan, np.nan, 1], nan=True)
    assert table(tmp_path)["episode_return"].tolist()[1:] == [12, 12]
    assert not [x for x in recwarn if "start anew" in str(x.message)]


@pytest.mark.slow
def test_a_score_of_ones_own_ranks_a_sweep():
    cfg, grid = small(score="=steps"), {"env_params.length": [2, 5, 3]}
    result = sweep(cfg, env=Succeeds(pay=-1.0), grid=grid, progress=False)
    assert result.summary()["iqm"].tolist() == [2, 5, 3]
    assert (result.best.changes, result.best.score.value) == ({"env_params.length": 5}, 5)
    with pytest.raises(ValueError, match="Did you mean 'success'"):
        make_learner(small(score="sucess"), env=Succeeds())
