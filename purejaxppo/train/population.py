"""Population-based training (arXiv 1711.09846), as one compiled program.

Each member is an ordinary run under `vmap`. They meet only in `_selected`.
"""

from collections.abc import Callable, Mapping
from typing import Any, Unpack

import jax
import jax.numpy as jnp
from flax import struct

from purejaxppo.config.config import Config, check_names
from purejaxppo.config.ranges import FORMS, Range, as_range
from purejaxppo.config.validators import COUNT, FRACTION, count_up_to
from purejaxppo.networks.policy import Policy
from purejaxppo.speed.keys import as_key, derive, split, streams
from purejaxppo.train import league
from purejaxppo.train.build import Parts, make_learner
from purejaxppo.train.evaluator import Evaluator
from purejaxppo.train.loop import scan_updates
from purejaxppo.train.scores import Score
from purejaxppo.train.state import State
from purejaxppo.trees import take
from purejaxppo.types import Array, Evaluation, Metrics, Scalars

_MEMBERS = "population"
_FACTOR = 1.25  # of a perturbation in a log range
_SHARE = 0.1  # of any other range


class Population(struct.PyTreeNode):
    """What the function from `make_pbt` returns.

    All but `policy` and `best` have a first axis of members.

    Attributes:
        policy: the best member's.
        best: that member's number.
        scores: of each member's final evaluation, or in a game against its strongest rival.
        policies: each member's.
        state: each member's last.
        metrics: each of shape [members, num_updates], as are the next two.
        settings: the searched ones, as each update used them.
        parents: whom each member copied after each update, which is mostly itself.
        evals: the evaluations of `eval_every`, or None.
    """

    policy: Policy
    best: Array
    scores: Array
    policies: Policy
    state: State
    metrics: Metrics
    settings: Scalars
    parents: Array
    evals: Evaluation | None


class _Member(struct.PyTreeNode):
    state: State
    fitness: Array  # its latest mean return, and -inf until it has one
    returns: Array  # summed over the episodes since the last selection
    episodes: Array


def make_pbt(
    cfg: Config | Mapping[str, Any],
    *,
    search: Mapping[str, tuple],
    population: int = 16,
    every: int = 10,
    replace: float = 0.25,
    **parts: Unpack[Parts],
) -> Callable[[Array], Population]:
    """The pure function `train(key)`, which trains a population and its settings.

    Args:
        search: for some continuous settings, `(low, high)` or `(low, high, "log")`. Members start
            at random in these ranges, and stay inside.
        every: updates between selections. Fitness is the mean return of the training episodes
            that ended in between. In a game or under a curriculum, it is that of an evaluation.
        replace: the share of the weakest, each of which then copies one of as many strongest and
            perturbs its settings. With 0, this is random search.
        **parts: users' own parts, as for `make_learner`.
    """
    size, every = count_up_to(2**16).apply("population", population), COUNT.apply("every", every)
    ranges, replaced = _checked_search(search), _checked_count(replace, size)
    learner = make_learner(cfg, **parts)
    cfg, evaluate = learner.cfg, Evaluator(learner, parts.get("env"))
    if replaced and every >= cfg.num_updates:
        raise ValueError(
            f"every={every} leaves no selection in a run of {cfg.num_updates} updates."
        )
    lows: dict[str, Any] = {name: span.low for name, span in ranges.items()}
    jax.eval_shape(lambda: learner.set(learner.init(jax.random.key(0)), **lows))  # for its errors

    def judged(member: _Member) -> _Member:
        """Returns in training do not compare between levels, nor show strength in self-play."""
        if evaluate.opponent or learner.hooks.having("on_evaluation"):
            score = Score.of(evaluate(member.state), cfg.score).mean
            member = member.replace(returns=score, episodes=jnp.float32(1))
        episodes = jnp.maximum(member.episodes, 1)
        return member.replace(returns=episodes * rated(member.state, member.returns / episodes))

    def rated(state: State, score: Array) -> Array:
        """In a game, by matches against other members."""
        if not evaluate.is_game or size == 1:
            return score

        def by_matches() -> Array:
            policy, rivals = learner.policy(state), league.spread(size)
            field = take(jax.lax.all_gather(policy, _MEMBERS), rivals)
            returns, sums = league.against(evaluate.match, policy, field, as_key(state.key))
            is_rival = rivals != jax.lax.axis_index(_MEMBERS)
            return league.standing(returns, is_rival, jax.lax.all_gather(sums, _MEMBERS))

        ends = jnp.stack([jax.lax.pmin(score, _MEMBERS), jax.lax.pmax(score, _MEMBERS)])
        return jax.lax.cond(evaluate.needs_matches(ends), by_matches, lambda: score)

    def live(key: Array) -> tuple:
        run_key, start_key, selection_key = streams(key, 3)
        shares = jax.random.uniform(start_key, (len(ranges),))
        drawn = {name: span.at(shares[i]) for i, (name, span) in enumerate(ranges.items())}

        def step(member: _Member, number: Array) -> tuple[_Member, tuple]:
            state, metrics = learner.step(member.state)
            gained = (
                metrics.episode_info_sum[cfg.score] if cfg.score else metrics.episode_return_sum
            )
            returns = member.returns + gained
            member = _Member(
                state, member.fitness, returns, member.episodes + metrics.episode_count
            )
            parent = jax.lax.axis_index(_MEMBERS)
            if replaced:
                member, parent = jax.lax.cond(
                    ((number + 1) % every == 0) & (number + 1 < cfg.num_updates),
                    lambda: _selected(
                        judged(member), ranges, replaced, derive(selection_key, number)
                    ),
                    lambda: (member, parent),
                )
            return member, (metrics, {name: state.settings[name] for name in ranges}, parent)

        first = _Member(learner.init(run_key, **drawn), *jnp.float32([-jnp.inf, 0, 0]))
        last, history, evals = scan_updates(
            cfg, step, lambda x: evaluate(x.state), first, evaluate.nothing()
        )
        own = Score.of(evaluate(last.state), cfg.score)
        score = rated(last.state, own.among(jax.lax.pmin(own.lowest, _MEMBERS)))
        return score, learner.policy(last.state), last.state, *history, evals

    def train(key: Array) -> Population:
        members = jax.vmap(live, axis_name=_MEMBERS)(split(as_key(key), (size,)))
        scores, policies, state, *_ = members
        best = jnp.where(state.diverged, -jnp.inf, scores).argmax()
        return Population(take(policies, best), best, *members)

    return train


def _selected(
    member: _Member, ranges: Mapping[str, Range], replaced: int, key: Array
) -> tuple[_Member, Array]:
    """One member after a selection, and whom it copied."""
    state, own = member.state, jax.lax.axis_index(_MEMBERS)
    choice_key, change_key = streams(key, 2)
    mean = member.returns / jnp.maximum(member.episodes, 1)
    fitness = jnp.where(state.diverged, -jnp.inf, jnp.where(member.episodes, mean, member.fitness))
    # A member that has yet to end an episode may well be the best, so it is left alone.
    unknown = jnp.isneginf(fitness) & ~state.diverged

    all_fitness, all_unknown = jax.lax.all_gather((fitness, unknown), _MEMBERS)
    strong = jnp.argsort(-all_fitness)[jax.random.randint(choice_key, (), 0, replaced)]
    weak = (jnp.argsort(jnp.where(all_unknown, jnp.inf, all_fitness))[:replaced] == own).any()
    copies = weak & ~unknown & (all_fitness[strong] > fitness)
    parent = jnp.where(copies, strong, own)

    copy = take(jax.lax.all_gather(state, _MEMBERS), parent)
    signs = jax.random.rademacher(change_key, (len(ranges),)) * copies
    changed = {
        name: _perturbed(copy.settings[name], span, signs[i])
        for i, (name, span) in enumerate(ranges.items())
    }
    # It keeps its own key, or it would live its parent's life.
    state = copy.replace(key=state.key, settings=copy.settings | changed)
    return _Member(state, all_fitness[parent], *jnp.zeros(2, jnp.float32)), parent


def _perturbed(value: Array, span: Range, sign: Array) -> Array:
    moved = value * _FACTOR**sign if span.log else value + sign * _SHARE * (span.high - span.low)
    return jnp.clip(moved, span.low, span.high).astype(value.dtype)


def _checked_search(search: Mapping[str, tuple]) -> dict[str, Range]:
    if not isinstance(search, Mapping) or not search:
        raise ValueError(f"search must give {FORMS} for at least one setting, not {search!r}.")
    check_names(name for name in search if "." not in name)
    return {name: as_range(name, given) for name, given in search.items()}


def _checked_count(share: float, size: int) -> int:
    count = int(FRACTION.apply("replace", share) * size)
    if share > 0.5 or (share and not count):
        raise ValueError(
            f"replace={share} is not allowed: it must be 0, or come to from one member to half of "
            f"the population of {size}."
        )
    return count
