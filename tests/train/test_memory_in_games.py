"""Each player of a game has a memory, a history and, if asked, parameters of their own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Discrete

from benchmarks import leduc
from purejaxppo import TimeStep, evaluate, make_env, make_learner
from purejaxppo.extensions import Mirror
from purejaxppo.wrappers import History
from tests.helpers import KEY, assert_close, assert_same, probe, run_of, small, trained

PLAYER, MOVES, SECRET = range(3)


class Muddle:
    """Three players move in a random order. Each sees who they are, their moves, and a secret."""

    num_players, action_space = 3, Discrete(3)

    def seen(self, key, moves):
        player = jax.random.randint(key, (), 0, 3)
        obs = jnp.array([player, moves[player], jax.random.normal(jax.random.fold_in(key, 1))])
        return moves.at[player].add(1), TimeStep(obs, player=player)

    def reset(self, key):
        return self.seen(key, jnp.zeros(3))

    def step(self, key, moves, action):
        moves, now = self.seen(key, moves)
        ends = jax.random.bernoulli(jax.random.fold_in(key, 2), 0.12)
        return moves, now.replace(reward=jnp.ones(3), terminated=ends)


class Recall:
    """Each player sees a bit at their first move. At their second, one must name their own and
    the other the opposite of it, and both are paid more for naming the other's.
    """

    num_players, action_space = 2, Discrete(2)

    def seen(self, bits, time):
        obs = jnp.array([(time < 2) * (2 * bits[time % 2] - 1), time >= 2], float)
        return (bits, time), TimeStep(obs, player=time % 2)

    def reset(self, key):
        return self.seen(jax.random.randint(key, (2,), 0, 2), jnp.int32(0))

    def step(self, key, state, action):
        (bits, time), player = state, state[1] % 2
        own, peeked = (action == bits[player] ^ player), action == bits[1 - player]
        paid = (time >= 2) * jnp.array([own, peeked], float)
        state, now = self.seen(bits, time + 1)
        reward = (jnp.arange(2) == player) * (paid[0] + 0.5 * paid[1])
        return state, now.replace(
            reward=reward, terminated=time == 3, info={"own": paid[0], "peeked": paid[1]}
        )


def replayed(policy, obs):
    """By the user's own calls, for one player's observations: the logits and the values."""

    def step(carry, obs):
        carry = jax.tree.map(lambda x: jnp.where(obs[MOVES] == 0, 0, x), carry)
        dist, carry = policy.distribution(obs, carry=carry)
        value, carry = policy.value(obs, carry=carry)
        return carry, (jax.nn.log_softmax(dist.logits), value)

    return jax.lax.scan(step, policy.initial_carry(), obs)[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{"rnn": "gru", "opponent_pool": 2}, {"rnn": "transformer", "share_agents": False}],
    ids=["a pool", "own parameters"],
)
def test_each_seat_acts_and_learns_as_if_it_had_seen_only_its_own_moves(settings):
    cfg = small(num_envs=6, num_steps=5, num_minibatches=1, rnn_size=8, **settings)
    learner = make_learner(cfg, env=Muddle())
    state = jax.jit(learner.init)(KEY)
    state = state.replace(
        update=state.update + 1, params=jax.tree.map(lambda x: 3 * x, state.params)
    )
    if cfg.opponent_pool:
        factors = lambda x: jnp.array([5, 9]).reshape(2, *[1] * (x.ndim - 1)) * x  # noqa: E731
        state = state.replace(opponents=jax.tree.map(factors, state.opponents))
    ours = learner.policy(state)

    def once(state, _):
        state, rollout = learner.collect(state)
        return state, (rollout.replace(carry=None, report=None), ours.outputs(rollout).dist)

    steps, again = jax.jit(lambda x: jax.lax.scan(once, x, length=6)[1])(state)
    steps, again = jax.tree.map(lambda x: np.concatenate(np.asarray(x)), (steps, again))
    assert steps.active.sum() == 6 * 5 * 6
    assert_close(again.log_probs[steps.valid], steps.dist.log_probs[steps.valid])
    replay = jax.jit(replayed)
    for row in range(18):
        (instance, seat), own = divmod(row, 3), run_of(steps, (steps.active[:, row], row))
        assert_same(own.obs[:, PLAYER], seat)
        assert_same(own.start, own.obs[:, MOVES] == 0)
        policy = ours if cfg.share_agents else ours.agent(seat)
        if is_theirs := cfg.opponent_pool and instance < 2 and seat != instance:
            policy = ours.with_actor(run_of(state.opponents["actor"], instance), {})
        assert own.valid.any() <= (not is_theirs)
        logits, values = run_of(replay(policy, np.resize(own.obs, (30, 3))), slice(len(own.obs)))
        assert_close((own.dist.log_probs, own.value), (logits, values), atol=1e-4)


@pytest.mark.slow
def test_a_new_snapshot_starts_without_the_memory_of_the_one_that_it_replaces():
    cfg = small(num_envs=8, rnn="gru", rnn_size=2, opponent_pool=2, opponent_every=3)
    learner = make_learner(cfg, env=Recall())

    @jax.jit
    def remembering(update):
        state = learner.init(KEY).replace(update=update)
        state = state.replace(episodes=jax.tree.map(jnp.ones_like, state.episodes))
        carry = learner.collector.begin(state, learner.policy(state))[0].episodes.carry
        return carry["opponent"]["actor"][0].reshape(8, -1).any(1)[:4]

    found = [remembering(update).tolist() for update in (2, 3, 6)]
    assert found == [[1, 1, 1, 1], [1, 1, 0, 0], [0, 0, 1, 1]]


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{"rnn": "gru", "rnn_size": 8, "opponent_pool": 2}, {"wrappers": {"History": {"length": 2}}}],
    ids=["memory", "History"],
)
def test_players_learn_to_recall_their_own_secret_and_cannot_learn_the_others(settings):
    policy = trained(probe(25, share_agents=False, **settings), env=Recall()).policy
    sums = evaluate(policy, Recall(), KEY, num_episodes=512, opponent=policy).info
    assert sums["own"].mean() / 2 > 0.9
    assert sums["peeked"].mean() / 2 == pytest.approx(0.5, abs=0.06)


def test_a_history_holds_a_players_own_observations():
    env, seen = History(Muddle(), length=3), [[], [], []]
    state, first = env.reset(KEY)
    step = lambda state, key: env.step(key, state, 0)  # noqa: E731
    later = jax.lax.scan(step, state, jax.random.split(KEY, 30))[1]
    for player, obs in zip(
        [first.player, *later.player], [first.obs, *np.asarray(later.obs)], strict=True
    ):
        (own := seen[player]).append(obs[-1])
        assert_same(obs, np.array([own[0]] * 2 + own)[-3:])
    assert min(map(len, seen)) > 3


@pytest.mark.slow
def test_an_extensions_memory_also_ends_at_each_seats_last_move():
    same = Mirror(obs=lambda x: x, action=lambda x: x)
    cfg = small(3, rnn="gru", rnn_size=4, lr=0.0, num_steps=4)
    state = trained(cfg, env=Muddle(), extensions={"mirror": same}).state
    kept = {role: state.episodes.carry[role] for role in ("actor", "critic")}
    assert_close(state.extensions["mirror"], kept)


@pytest.mark.slow
def test_the_judge_of_leduc_poker_plays_pgxs_game():
    def uniform(card, public, history):
        return np.divide(legal := leduc._legal(history), sum(legal))

    assert leduc.exploitability(uniform) == pytest.approx(2.3736, abs=1e-4)  # as published
    cfg = small(env="pgx/leduc_holdem", env_params={"show_player": True}, rnn="gru", rnn_size=8)
    learner = make_learner(cfg)
    policy = jax.jit(lambda key: learner.policy(learner.init(key)))(KEY)
    policy = policy.replace(params=jax.tree.map(lambda x: 10 * x, policy.params))
    env = make_env("pgx/leduc_holdem", show_player=True)
    played = evaluate(policy, env, KEY, num_episodes=40_000, opponent="random").returns
    exact = leduc.winnings(leduc.strategy_of(policy), uniform)
    assert played.mean() == pytest.approx(exact, abs=4 * float(played.std()) / 200)
