"""What can be found out about an environment under Gymnasium's wrappers, without stepping it."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

AGENTS = "agents_at_once"  # the attribute of an environment that has several


def layers(env: Any) -> list[Any]:
    """From the outermost wrapper to the environment itself."""
    is_wrapper = isinstance(env, gymnasium.Wrapper | VectorWrapper)
    return [env, *layers(env.env)] if is_wrapper else [env]


def attribute(env: Any, name: str) -> Any:
    """That of the outermost layer which has it, or None."""
    return next((getattr(x, name) for x in layers(env) if hasattr(x, name)), None)


def each_has(envs: Any, name: str) -> bool:
    """Whether the single environments in a vector have it. A worker dies of a name it lacks."""
    core = envs.unwrapped
    is_made_of_them = isinstance(core, SyncVectorEnv | AsyncVectorEnv)
    return is_made_of_them and all(core.call("has_wrapper_attr", name))


def facts(env: Any) -> dict[str, Any]:
    """Of one environment, or of a vector of them."""
    found = {name: attribute(env, name) for name in ("privileged_obs", "exploration_priors")}
    found["dt"] = dt if isinstance(dt := attribute(env, "dt"), float | int) else None
    moving = [getattr(x, "update_running_mean", True) for x in layers(env) if hasattr(x, "obs_rms")]
    found |= {"limit": _limit(env), "normalizes_obs": any(moving)}
    # Another wrapper above it may have moved the frames.
    stacks = (x for x in layers(env) if isinstance(x, gymnasium.wrappers.FrameStackObservation))
    found["stacks_frames"] = any(
        x.observation_space.shape == env.observation_space.shape for x in stacks
    )
    if isinstance(core := env.unwrapped, SyncVectorEnv):
        inner = facts(core.envs[0])
    elif isinstance(core, AsyncVectorEnv):
        names = {name: name for name in found} | {"limit": "_max_episode_steps"}
        inner = {k: core.get_attr(x)[0] for k, x in names.items() if each_has(core, x)}
        inner["normalizes_obs"] = each_has(core, "obs_rms")
    else:
        inner = {}
    return {name: x or inner.get(name) for name, x in found.items()}


def _limit(env: Any) -> int | None:
    """The longest episode, where that is known."""
    spec = getattr(env.unwrapped, "spec", None)
    if hasattr(env.unwrapped, "ale"):  # which counts frames
        given = getattr(spec, "kwargs", {})
        skip = given.get("frameskip", 1)
        usual = (given.get("max_num_frames_per_episode") or 108_000) // int(np.min(skip))
    else:  # EnvPool keeps it in its spec's `config`
        usual = getattr(getattr(spec, "config", spec), "max_episode_steps", None)
    own = attribute(env, "_max_episode_steps") or attribute(env, "max_episode_steps")
    return own if isinstance(own, int) else usual
