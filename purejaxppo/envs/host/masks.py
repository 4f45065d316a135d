"""Action masks, in each form that Gymnasium's environments give them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from purejaxppo.envs.host.layers import layers
from purejaxppo.nesting import flat

MASK = "action_mask"
# In `info`, as Gymnasium, OpenRL and EnvPool name it.
MASK_NAMES = (MASK, "action_masks", "legal_action_mask")
METHOD = "action_masks"  # as MaskablePPO asks for it


def flat_mask(mask: Any, space: Any) -> np.ndarray:
    """The choices end to end. Gymnasium's own form has a part for each, and None for a Box."""
    if isinstance(mask, Mapping):
        parts = [(mask.get(name), part) for name, part in space.items()]
    elif isinstance(mask, tuple) and not all(map(np.isscalar, mask)):
        parts = list(zip(mask, getattr(space, "spaces", [space] * len(mask)), strict=True))
    elif mask is None:
        return np.ones(num_choices(space), bool)
    elif isinstance(space, spaces.MultiBinary) and np.shape(mask) == space.shape:
        # Gymnasium's form gives the one value that each entry may take, or 2 for either.
        return np.stack([np.ravel(mask) != 1, np.ravel(mask) != 0], axis=1).ravel()
    else:
        return np.ravel(mask) > 0
    return np.concatenate([flat_mask(*part) for part in parts])


def masker_of(env: Any) -> Any:
    """The outermost layer that has `action_masks`, or None."""
    return next((x for x in layers(env) if METHOD in vars(x) or hasattr(type(x), METHOD)), None)


def masks_of(env: Any) -> Any:
    """From a method, a property or an attribute."""
    return masks() if callable(masks := getattr(env, METHOD)) else masks


def num_choices(space: Any) -> int:
    """The length of a mask."""

    def own(part: Any) -> int:
        if isinstance(part, spaces.Box):
            return int((part.high - part.low + 1).sum()) if part.low.dtype.kind != "f" else 0
        return spaces.flatdim(part) * (2 if isinstance(part, spaces.MultiBinary) else 1)

    return sum(map(own, flat(space).values()))


def is_in_observation(obs_space: Any, action_space: Any) -> bool:
    """Whether it is a key of the observation, as PettingZoo and RLlib have it."""
    part = obs_space.get(MASK) if isinstance(obs_space, spaces.Dict) else None
    return part is not None and 0 < num_choices(action_space) == np.prod(part.shape or 0)
