"""Which parts of an observation a wrapper acts on, in JAX or on the host. It imports no JAX."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from purejaxppo.config.validators import unknown_name

LAST = "last"  # the key that `LastAction` adds
EPISODE_ENDED, FIRST_RETURN, LAST_RETURN = (
    "episode_ended",
    "first_return",
    "last_return",
)  # `Trials`


def on_keys(function: Callable, keys: Collection[str] | None, obs: Any, *rest: Any) -> Any:
    """`function` on the parts of an observation or its space that `keys` names, or on all."""
    if not isinstance(obs, Mapping):
        if keys is not None:
            raise ValueError(f"keys={keys} is not allowed: the observation is not a dict.")
        return function(obs, *rest)
    for name in set(keys or ()) - set(obs):
        error = unknown_name("key of obs", name, obs)
        raise ValueError(f"keys={keys} is not allowed: the observation has {list(obs)}. {error}")
    chosen = obs if keys is None else keys
    return {**obs} | {k: function(obs[k], *(x[k] for x in rest)) for k in chosen}


def sensed(obs: Any, privileged: Any) -> list[str] | None:
    """Of a dict, all keys but the `privileged`: a name, several, or None."""
    secret = [privileged] if isinstance(privileged, str) else privileged or ()
    return [name for name in obs if name not in secret] if isinstance(obs, Mapping) else None
