"""The arithmetic of one environment step in training, counted from the networks' shapes.

Only products count, at two FLOP for each multiply-add, and as if no input were zero.
"""

import math
from collections.abc import Mapping
from typing import Any

from flax.traverse_util import flatten_dict

from purejaxppo import Config


def flops_of_a_step(cfg: Config, params: Mapping[str, Any]) -> int:
    """`params` are those of one run's state, or their shapes."""
    total = 0
    for role in ("actor", "critic"):
        network = params[role]
        total += _trained(cfg, _layers(network), network.get("torso", {}))
        if cfg.rnn == "transformer" and "memory" in network:
            # A query meets each key, and each weight a value. All four factors have gradients.
            attention = 2 * cfg.rnn_layers * cfg.rnn_size * (cfg.attention_window + 1)
            total += attention * (1 + 3 * cfg.update_epochs)
    if predictor := params.get("extensions", {}).get("rnd"):
        layers = _layers(predictor)
        # Its target has the same shape and never changes, so it need see each step only once.
        total += _trained(cfg, layers, predictor["params"]) + layers
    return 2 * total


def _trained(cfg: Config, forward: int, torso: Mapping[str, Any]) -> int:
    """One pass in the rollout, and in each epoch one forward and two for the gradients.

    The first layer has only one for the gradients, as an observation needs none.
    """
    first = next((name for name in ("Conv_0", "Dense_0") if name in torso), None)
    spared = _uses(torso, first) * math.prod(torso[first]["kernel"].shape) if first else 0
    return forward + cfg.update_epochs * (3 * forward - spared)


def _layers(network: Mapping[str, Any]) -> int:
    """The multiply-adds of one forward pass."""
    return sum(
        _uses(network.get("torso", {}), path[-2]) * math.prod(array.shape)
        for path, array in flatten_dict(network).items()
        if path[-1] == "kernel"
    )


def _uses(torso: Mapping[str, Any], layer: str) -> int:
    """A convolution uses its weights at each position, and the next layer has an input for each."""
    if not layer.startswith("Conv"):
        return 1
    if "Conv_1" in torso or "Dense_0" not in torso:
        raise ValueError("Only one convolution, with a dense layer after it, can be counted.")
    return torso["Dense_0"]["kernel"].shape[0] // torso[layer]["kernel"].shape[-1]
