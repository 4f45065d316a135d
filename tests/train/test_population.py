import jax
import jax.numpy as jnp
import numpy as np
import pytest

from purejaxppo import make_pbt
from tests.helpers import KEY, assert_close, assert_same, probe, run_of, small
from tests.toys import Bandit, Counter

pytestmark = pytest.mark.slow

SEARCH = {"lr": (1e-6, 1e-1, "log"), "gae_lambda": (0.5, 1.0)}
ENV = Bandit(lambda sign, action: sign * (2 * action - 1))


def trained(cfg, **arguments):
    arguments = {"search": SEARCH, "population": 8, "every": 3, "env": ENV} | arguments
    return jax.jit(make_pbt(cfg, **arguments))(KEY)


@pytest.fixture(scope="module")
def out():
    return trained(probe(18, eval_every=9, eval_episodes=64))


def test_the_weakest_copy_the_strongest_and_perturb(out):
    members, lr, lam = np.arange(8), out.settings["lr"], out.settings["gae_lambda"]
    copied = out.parents != members[:, None]
    assert np.flatnonzero(copied.any(0)).tolist() == [2, 5, 8, 11, 14]  # and not after the last
    for update in (2, 5, 8, 11, 14):
        fitness = out.metrics.episode_return[:, update - 2 : update + 1].mean(1)
        weak, ranked = np.flatnonzero(copied[:, update]), np.sort(fitness)
        parents = out.parents[weak, update]
        assert len(weak) == 2
        assert fitness[weak].max() <= ranked[1] + 1e-6
        assert fitness[parents].min() >= ranked[-2] - 1e-6
        for child, parent in zip(weak, parents, strict=True):
            rates = np.clip(lr[parent, update] * np.array([0.8, 1.25]), 1e-6, 0.1)
            decays = np.clip(lam[parent, update] + np.array([-0.05, 0.05]), 0.5, 1)
            assert np.isclose(lr[child, update + 1], rates, atol=0).any()
            assert np.isclose(lam[child, update + 1], decays).any()
    assert_same(np.diff(lr)[~copied[:, :-1]], 0)


def test_a_copy_takes_the_weights_but_lives_its_own_life(out):
    returns, children = out.metrics.episode_return, out.parents[:, 5] != np.arange(8)
    # The next rollout comes before any step with the new rate. Only the weights can have gained.
    assert (returns[children, 6] > returns[children, 5] + 0.1).all()
    assert len(np.unique(out.state.key, axis=0)) == 8


def test_the_population_beats_random_search_from_the_same_start(out):
    alone = trained(probe(18, eval_every=9, eval_episodes=64), replace=0)
    assert_same(alone.parents, np.tile(np.arange(8)[:, None], 18))
    assert_close(alone.settings["lr"][:, 0], out.settings["lr"][:, 0], atol=0)
    assert (
        out.metrics.episode_return[:, -1].mean() > alone.metrics.episode_return[:, -1].mean() + 0.1
    )
    assert out.evals.returns.shape == (8, 2, 64)
    assert out.scores[out.best] == out.scores.max() == 1
    assert_same(out.policy, run_of(out.policies, out.best))


def test_the_diverged_are_replaced_and_the_unjudged_are_left_alone():
    def loss(params, minibatch, outputs, key):
        return jnp.where(params["actor"]["head"]["kernel"][0, 0] > 0, jnp.nan, 0.0), {}

    # No episode ends before the third update.
    found = trained(
        small(8), env=Counter(length=20), extra_loss=loss, every=1, search={"gamma": (0, 1)}
    )
    diverged = found.metrics.diverged.sum(0)
    assert diverged[0] == diverged[2] > 0 == diverged[-1]
    assert_same(found.parents[:, :2], np.tile(np.arange(8)[:, None], 2))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"search": {}}, "at least one setting"),
        ({"search": {"num_envs": (1, 4)}}, "fixes shapes"),
        ({"search": {"gamma": (0.5, 2)}}, "gamma=2"),
        ({"search": {"lr": [0.1, 0.2]}}, "must be \\(low, high\\)"),
        ({"population": 3}, "from one member to half"),
        ({"every": 6}, "leaves no selection"),
    ],
)
def test_mistakes(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        trained(small(6), **arguments)
