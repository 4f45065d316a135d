"""The optional suites, each against its real package."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Discrete, MultiDiscrete

from purejaxppo import evaluate, load_policy, make_env, make_learner, make_train, run
from purejaxppo.envs.registry import as_env, names
from tests.commands import python
from tests.helpers import KEY, assert_close, assert_same, collected, small

pytestmark = pytest.mark.slow

RAW_KEY = jax.random.key_data(KEY)
SPREAD = "jaxmarl/MPE_simple_spread_v3"
CRAFTAX = "craftax/Craftax-Classic-Symbolic-v1"
ONE_EACH = [
    "playground/CartpoleBalance",
    "jumanji/Maze-v0",
    SPREAD,
    CRAFTAX,
    "navix/Navix-Empty-8x8-v0",
]


def played(env, actions):
    state, _ = env.reset(KEY)
    return jax.jit(lambda: jax.lax.scan(lambda s, a: env.step(KEY, s, a), state, actions))()


def traces(name, **env_params):
    learner = make_learner(small(env=name, env_params=env_params))
    return jax.eval_shape(lambda: learner.collect(learner.init(KEY)))[1]


@pytest.mark.parametrize("name", ONE_EACH)
def test_a_time_limit_truncates_and_the_next_episode_begins_at_once(name):
    _, _, rollout = collected(small(env=name, max_episode_steps=3, num_steps=7))
    assert_same(np.flatnonzero(rollout.truncated[:, 0]), [2, 5])
    assert_same(np.flatnonzero(rollout.start[:, 0]), [0, 3, 6])
    assert not rollout.terminated.any()
    assert rollout.valid.all()
    seen, following = (
        np.concatenate([x.reshape(7, -1) for x in jax.tree.leaves(obs)], 1)
        for obs in (rollout.obs, rollout.next_obs)
    )
    assert_same(following[:2], seen[1:3])
    assert (following[2] != seen[3]).any()


@pytest.mark.parametrize("name", ONE_EACH)
def test_a_misspelt_parameter_is_refused(name):
    with pytest.raises(ValueError, match="max_stepz"):
        make_env(name, max_stepz=3)


# Playground


def test_playground_steps_as_it_does_alone_and_its_physics_can_change():
    env, actions = make_env("playground/PendulumSwingup"), jnp.full((5, 1), 0.5)
    raw = jax.jit(lambda state: env.env.step(state, actions[0]))(jax.jit(env.env.reset)(RAW_KEY))

    def first_obs(scale):
        changed = env.replace(gravity=scale * env.parameters["gravity"])
        return changed.step(KEY, changed.reset(KEY)[0], actions[0])[1].obs

    same, weightless = jax.jit(jax.vmap(first_obs))(jnp.array([1.0, 0.0]))
    assert_close(same, raw.obs)
    assert not np.allclose(weightless, raw.obs)
    with pytest.raises(ValueError, match="one of 'jax', 'warp'"):
        make_env("playground/PendulumSwingup", impl="cpp")


def test_playgrounds_privileged_state_is_for_the_critic_alone():
    """Its robots download their models, so one of its own tasks gets such an observation."""
    from mujoco_playground._src.dm_control_suite import cartpole

    class Privileged(cartpole.Balance):
        def _get_obs(self, data, info):
            return {"state": data.qpos, "privileged_state": super()._get_obs(data, info)}

    env = Privileged(False, False, cartpole.default_config(), {"impl": "jax"})
    model = make_learner(small(), env=env).model
    assert model.actor_view.names == ("state",)
    assert model.critic_view.names == ("privileged_state", "state")


def test_a_task_that_playground_cannot_build_is_named():
    with pytest.raises(ValueError, match="cannot build ReacherEasy with this MuJoCo"):
        make_env("playground/ReacherEasy")


@pytest.mark.parametrize("name", ["CheetahRun", "WalkerWalk"])
def test_playgrounds_tasks_trace(name):
    assert traces(f"playground/{name}").reward.shape == (8, 4)


# Jumanji


@pytest.mark.long
def test_every_jumanji_environment_traces():
    for name in names("jumanji"):
        if not name.startswith("Sokoban"):  # it downloads its levels
            assert traces(f"jumanji/{name}").reward.shape == (8, 4)


def test_jumanji_tells_a_crash_from_its_limit_even_in_the_same_step():
    up = jnp.zeros(13, int)
    crash = int(played(make_env("jumanji/Snake-v1"), up)[1].terminated.argmax())
    _, both = played(make_env("jumanji/Snake-v1", time_limit=crash + 1), up)
    _, limit = played(make_env("jumanji/Snake-v1", time_limit=crash), up)
    assert (both.terminated[crash], both.truncated[crash]) == (True, False)
    assert (limit.terminated[crash - 1], limit.truncated[crash - 1]) == (False, True)


def test_jumanjis_masks_cover_combinations_or_each_agent():
    assert make_env("jumanji/Cleaner-v0").action_space == MultiDiscrete([4, 4, 4])
    env = make_env("jumanji/Minesweeper-v0")
    assert env.action_space == Discrete(100)
    _, now = played(env, jnp.array([37]))
    assert_same(np.argwhere(now.obs["board"][0] >= 0), [[3, 7]])
    assert_same(np.flatnonzero(~now.action_mask[0]), [37])
    assert "agent_position.row" in traces("jumanji/Maze-v0").obs


def test_a_masked_policy_finishes_every_tour():
    _, _, rollout = collected(small(env="jumanji/TSP-v1", num_steps=40))
    assert_same(np.flatnonzero(rollout.terminated.any(1)), [19, 39])


# JaxMARL


@pytest.mark.filterwarnings("ignore:max_dist_to_goal", "ignore:scatter inputs")
@pytest.mark.long
def test_every_jaxmarl_environment_traces():
    for name in names("jaxmarl"):
        agents = make_env(f"jaxmarl/{name}").num_agents
        assert traces(f"jaxmarl/{name}").reward.shape == (8, 4 * agents)


def test_importing_jaxmarl_prints_nothing_and_leaves_a_notebooks_streams():
    code = (
        "import io, sys; sys.stderr = own = io.StringIO(); "
        "import purejaxppo.envs.suites.jaxmarl; print(sys.stderr is own)"
    )
    assert python(code).stdout == "True\n"


def test_jaxmarl_steps_as_it_does_alone():
    env, actions = make_env(SPREAD), jnp.tile(jnp.array([1, 2, 4]), (26, 1))
    _, ours = played(env, actions)
    state, chosen = env.env.reset(RAW_KEY)[1], dict(zip(env.env.agents, actions[0], strict=True))
    for step in range(26):
        obs, state, rewards, dones, _ = env.env.step_env(RAW_KEY, state, chosen)
        assert_close(ours.obs["obs"][step, 2], obs["agent_2"], atol=1e-4)
        assert_close(ours.reward[step, 1], rewards["agent_1"], atol=1e-4)
        assert ours.truncated[step] == dones["__all__"]
    assert ours.truncated.any()
    assert not ours.terminated.any()


def test_unlike_agents_are_padded_and_masked():
    _, first = make_env("jaxmarl/MPE_simple_speaker_listener_v4").reset(KEY)
    assert_same(first.action_mask, [[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
    assert_same(first.obs["obs"][0, 3:], np.zeros(8))
    assert first.obs["world_state"].shape == (2, 14)


def test_fallen_units_are_inactive_and_a_lost_battle_terminates():
    _, steps = played(make_env("jaxmarl/HeuristicEnemySMAX"), jnp.full((60, 5), 4))
    end = int(steps.terminated.argmax())
    assert_same(steps.active[np.array([0, end])].sum(1), [5, 0])
    assert_same(steps.action_mask[end].sum(1), np.ones(5))
    _, short = played(make_env("jaxmarl/HeuristicEnemySMAX", max_steps=2), jnp.full((3, 5), 4))
    assert (short.truncated[2], short.terminated[2]) == (True, False)


def test_a_mappo_policy_is_saved_and_acts_without_the_world_state(tmp_path):
    result = run(small(env=SPREAD), out=tmp_path, progress=False)
    policy, obs = load_policy(tmp_path), {"obs": jnp.ones(18), "agent": jnp.eye(3)[0]}
    assert policy.act(obs)[0] == result.policy.act(obs)[0]
    assert "world_state" in policy.model.critic_view.names
    assert_same(evaluate(policy, SPREAD, KEY, num_episodes=2).lengths, 26)


# Craftax and Navix


def test_craftax_tells_death_from_its_limit():
    env = make_env(CRAFTAX, max_timesteps=1)
    state = jax.jit(env.reset)(KEY)[0]
    step = jax.vmap(lambda health: env.step(KEY, state.replace(player_health=health), 0)[1])
    now = jax.jit(step)(jnp.array([9, 0]))
    assert_same((now.truncated, now.terminated), (np.array([1, 0]), np.array([0, 1])))


def test_the_whole_of_craftax_traces():
    assert traces("craftax/Craftax-Symbolic-v1").obs.shape == (8, 4, 8268)


def test_navix_terminates_at_the_goal_and_shows_it():
    forward, right = 2, 1
    env = make_env("navix/Navix-Empty-5x5-v0", observation_fn="categorical", max_steps=5)
    _, steps = played(env, jnp.array([forward, forward, right, forward, forward]))
    assert_same(steps.terminated, [0, 0, 0, 0, 1])
    assert not steps.truncated.any()
    assert steps.reward[-1] > 0
    assert steps.obs[-1, 3, 3] == env.reset(KEY)[1].obs[1, 1]  # the player


def test_an_action_repeat_of_one_means_one():
    cfg = small(env="playground/CartpoleBalance", env_params={"action_repeat": 4})
    assert [make_learner(cfg.replace(action_repeat=x)).task.action_repeat for x in (None, 1)] == [
        4,
        1,
    ]


def test_a_playground_model_is_changed_wherever_it_is_kept_or_that_is_refused():
    usual = make_env("playground/CartpoleBalance").env

    class Renamed(type(usual)):
        mjx_model = property(lambda self: self.physics)

    class Hidden(type(usual)):
        mjx_model = property(lambda self: self.physics[0])

    renamed, hidden = object.__new__(Renamed), object.__new__(Hidden)
    others = {name: x for name, x in vars(usual).items() if name != "_mjx_model"}
    vars(renamed).update(others, physics=usual.mjx_model)
    vars(hidden).update(others, physics=[usual.mjx_model])
    changed = as_env(renamed, {"gravity": [0, 0, -1]})
    assert_same(changed.env.mjx_model.opt.gravity, [0, 0, -1])
    with pytest.raises(ValueError, match=r"'gravity' does nothing.*mjx_model"):
        make_learner(small(), env=hidden, randomize=lambda key: {"gravity": jnp.zeros(3)})


def test_mahjongs_players_are_numbered_by_their_first_moves_and_keep_their_rewards():
    env = make_env("pgx/sparrow_mahjong")

    def game(key):
        def move(before, key):
            after = env.step(
                key, before[0], jax.random.categorical(key, jnp.log(before[1].action_mask))
            )
            mine = before[0][0].current_player
            return after, (before[1].player, mine, after[1].reward, after[0][0].rewards)

        return jax.lax.scan(move, env.reset(key), jax.random.split(key, 30))[1]

    ours, theirs, reward, their_reward = jax.jit(jax.vmap(game))(jax.random.split(KEY, 256))
    whole = (reward[:, :2] == 0).all((1, 2))
    assert_same(ours[whole, :3], np.arange(3)[None].repeat(whole.sum(), 0))
    assert_same(reward[whole], np.take_along_axis(their_reward, theirs[:, None, :3], 2)[whole])
    assert (reward[whole, :, 1] != reward[whole, :, 2]).any()


@pytest.mark.parametrize("game", ["asterix", "breakout", "freeway", "seaquest", "space_invaders"])
def test_pgxs_minatar_games_train(game):
    train = make_train(small(env=f"pgx/minatar-{game}", num_steps=32))
    if game == "breakout":
        assert jax.jit(train)(KEY).metrics.episode_count > 0
    assert jax.eval_shape(train, KEY).policy.example_obs().shape[:2] == (10, 10)


def test_freeways_clock_is_a_time_limit():
    env = make_env("pgx/minatar-freeway")
    (game, first), _ = env.reset(KEY)
    now = jax.jit(env.step)(KEY, (game.replace(_terminate_timer=jnp.int32(0)), first), 0)[1]
    assert (now.terminated, now.truncated) == (False, True)


def test_overcooked_is_scored_without_its_shaping():
    learner = make_learner(small(env="jaxmarl/overcooked", env_params={"reward_shaping": 1.0}))
    state = jax.jit(learner.init)(KEY)
    assert [x.env_params["reward_shaping"] for x in (state, learner.policy(state))] == [1, 0]
