"""Our networks in the words of `cpp/network.h`: a line for each layer, from the inputs up."""

import math
from collections.abc import Iterator, Sequence

from purejaxppo.networks.model import Model
from purejaxppo.networks.network import Torso
from purejaxppo.networks.observations import View
from purejaxppo.networks.recurrent import CELLS
from purejaxppo.types import PyTree


def num_inputs(view: View) -> int:
    return sum(math.prod(field.seen_shape) for field in view.fields)


def described(model: Model, params: PyTree, roles: Sequence[str], log_std: bool = False) -> str:
    """The heads of `roles`, on their one torso and memory. Names are paths in `params`."""
    owner = model.body(roles[0])[0]
    lines = list(_body(model, owner, params[owner]))
    for role in roles:
        if hidden := getattr(model, role).head_hidden:
            lines += [f"branch name={role}", *_layers(hidden, f"{role}/head_hidden")]
        lines.append(f"head name={role}/head size={len(params[role]['head']['bias'])}")
        if log_std and "log_std" in params[role]:
            lines.append(f"log_std name={role}/log_std size={len(params[role]['log_std'])}")
    return "\n".join(lines)


def _layers(torso: Torso, name: str, *first: tuple[str, int]) -> Iterator[str]:
    """`first` is a convolution's line, with its features."""
    dense = [(f"dense name={name}/Dense_{i} size={n}", n) for i, n in enumerate(torso.hidden)]
    for i, (line, features) in enumerate([*first, *dense]):
        yield line
        if torso.layer_norm:
            yield f"layer_norm name={name}/LayerNorm_{i} size={features}"
        yield f"activation name={torso.activation}"


def _body(model: Model, role: str, params: PyTree) -> Iterator[str]:
    _, network, view = model.body(role)
    torso, memory = network.torso, network.memory
    yield f"inputs name={role} size={num_inputs(view)}"

    first = []
    if "Conv_0" in params["torso"]:
        height, width = view.fields[0].seen_shape[:2]
        rows, columns, channels, features = params["torso"]["Conv_0"]["kernel"].shape
        grid = f"height={height} width={width} channels={channels}"
        window = f"window_height={rows} window_width={columns} features={features}"
        first = [(f"convolution name={role}/torso/Conv_0 {grid} {window}", features)]
    yield from _layers(torso, f"{role}/torso", *first)

    for i in range(memory.layers if memory else 0):
        name = f"{role}/memory/{CELLS[memory.kind][1]}_{i}"
        yield f"{memory.kind} name={name} size={memory.size} carry={role}/carry/{i}"
