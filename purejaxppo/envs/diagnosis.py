"""`check_env`: play an environment at random, and say what is wrong with it."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.config.validators import PARAMS, count_up_to
from purejaxppo.envs import actions
from purejaxppo.envs.compiled import CompiledTask, Instance
from purejaxppo.envs.registry import as_env
from purejaxppo.speed.keys import split, streams
from purejaxppo.types import Array, PyTree, TimeStep

_EPISODES = 16


class Played(NamedTuple):
    """`instances` is [episodes, 1 + T, ...], and `steps` is [episodes, T, ...]."""

    instances: Instance
    steps: TimeStep

    @property
    def ends(self) -> np.ndarray:
        """Marks each episode's last step. What follows it is not the environment's fault."""
        done = np.asarray(self.steps.terminated | self.steps.truncated)
        return done & (done.cumsum(1) == 1)

    @property
    def running(self) -> np.ndarray:
        return self.ends.cumsum(1) - self.ends == 0


def check_env(
    env: Any, *, env_params: Mapping[str, Any] | None = None, num_steps: int = 1000
) -> None:
    """Play 16 episodes of up to `num_steps` random actions in `env`, an object or a name.

    Faults raise one `ValueError` that lists them. What is likely a fault gives a warning.
    """
    num_steps = count_up_to(1_000_000).apply("num_steps", num_steps)
    env = as_env(env, PARAMS.apply("env_params", env_params))
    try:
        task = CompiledTask(env)
        play = _player(task, num_steps)
        played, again = play(1), _player(CompiledTask(env), num_steps)(1)  # traced anew
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise ValueError(
            "The environment needs the value of an array while it is being compiled. In place of "
            "`if`, NumPy and boolean indexing, use jnp.where and jax.numpy; for `and`, `or` and "
            "`not`, use &, | and ~. The traceback above has the line. JAX says: "
            f"{str(error).splitlines()[0]}"
        ) from error
    if faults := list(_faults(task, played, again)):
        raise ValueError("\n".join(["The environment has faults:", *(f"- {x}" for x in faults)]))
    for doubt in _doubts(task, played, play(2)):
        warnings.warn(doubt, stacklevel=2)


def _player(task: CompiledTask, num_steps: int) -> Callable[[int], Played]:
    """Plays the same starts, with actions from any seed but 0."""

    def step(before: Instance, keys: tuple[Array, Array]) -> tuple[Instance, Played]:
        rows, bounds = task.num_agents, task.bounds(task.params)
        action = actions.random_action(task.actions, keys[1], rows, before.action_mask, bounds)
        after, now = task.step(keys[0], before, action, task.params)
        return after, Played(after, now)

    def episode(key: Array, action_key: Array) -> Played:
        reset_key, step_key = streams(key, 2)
        first = task.reset(reset_key, task.params)
        keys = split(step_key, (num_steps,)), split(action_key, (num_steps,))
        later, steps = jax.lax.scan(step, first, keys)[1]
        instances = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), first, later)
        return Played(instances.replace(state=_small_parts(instances.state)), steps)

    @jax.jit
    def play(action_seed: int) -> Played:
        keys = (split(jax.random.key(seed), (_EPISODES,)) for seed in (0, action_seed))
        return jax.vmap(episode)(*keys)

    return lambda action_seed: jax.device_get(play(action_seed))


def _small_parts(states: PyTree) -> list[Array]:
    """Enough to find a counter. A whole world for each step might not fit in memory."""
    numbers = (x for x in jax.tree.leaves(states) if jnp.issubdtype(x.dtype, jnp.number))
    return [x for x in numbers if x.ndim == 1]


def _faults(task: CompiledTask, played: Played, again: Played) -> Iterator[str]:
    (instances, steps), running, ends = played, played.running, played.ends
    if not _same(played, again):
        yield (
            "The same keys gave other results. Take all randomness from `key`, and keep all that "
            "changes in `state`: NumPy's generators and `self` are read once, when compiling."
        )
    if (broken := instances.broken[:, 1:] & running).any():
        first = 0 if instances.broken[:, 0].any() else broken.any(0).argmax() + 1
        yield f"obs or reward is NaN or infinite, first after {first} steps."
    if task.actions.discrete and instances.action_mask is not None:
        acts = instances.active[:, :-1] & running[..., None]
        ends_of = np.cumsum(task.actions.discrete.sizes)[:-1]
        choices = np.split(instances.action_mask[:, :-1], ends_of, -1)
        if any((acts & ~mask.any(-1)).any() for mask in choices):
            yield (
                "action_mask leaves no legal action before the episode is over. It must be 1 or "
                "True where an action is legal, and is not added to the logits."
            )
    ended = ends & ~instances.broken[:, 1:]
    for x in instances.state:
        counts = np.diff(x) == 1
        is_clock = (running & ~ends).sum() >= _EPISODES and counts[running & ~ends].all()
        if is_clock and ended.any() and (x[:, 1:] == x[:, :1])[ended].all():
            yield (
                "It resets itself: a counter in its state starts again at an episode's last step. "
                "Return the true last state and observation, and leave resets to the loop."
            )
            break
    space: Any = getattr(task.env, "observation_space", None)
    if hasattr(space, "low") and not isinstance(steps.obs, Mapping) and not task.is_suite:
        obs = steps.obs[running & ~broken]
        if obs.shape[2:] != space.shape:
            yield f"obs has shape {obs.shape[2:]}, but observation_space has {space.shape}."
        elif ((obs < space.low) | (obs > space.high)).any():
            yield "obs leaves the bounds of observation_space."


def _doubts(task: CompiledTask, played: Played, other_actions: Played) -> Iterator[str]:
    steps, running, ends = played.steps, played.running, played.ends
    if not ends.any() and task.limit(task.params) is None:
        yield (
            f"No episode ended in {running.shape[1]:,} random steps. Returns are reported only for "
            "episodes that end: set `truncated`, or max_episode_steps."
        )
    lengths = set(running.sum(1).tolist())
    if len(lengths) == 1 and min(lengths) > 1 and steps.terminated[ends].sum() == _EPISODES:
        yield (
            f"Every episode terminated after {min(lengths):,} steps. If that is a time limit that "
            "the agent cannot see, set `truncated` instead, so that what follows keeps its value."
        )
    keys = list(steps.obs) if isinstance(steps.obs, Mapping) else []
    if "action_mask" in keys and not task.masked and task.actions.discrete:
        yield f"obs['action_mask'] masks nothing: it needs {task.actions.num_choices} flags."
    if not steps.reward[running].any():
        yield "Every reward was 0. A policy starts at random too, and will have nothing to learn."
    if _same(steps, other_actions.steps):
        yield "Other actions gave the same observations and rewards."
    if not any(np.ptp(x[running].astype(float), 0).any() for x in jax.tree.leaves(steps.obs)):
        yield "The observation never changed."


def _same(a: PyTree, b: PyTree) -> bool:
    return jax.tree.all(jax.tree.map(lambda x, y: np.array_equal(x, y, equal_nan=True), a, b))
