"""`export`: check the policy, choose the format, write the file."""

import re
from pathlib import Path

import jax

from purejaxppo.config.extras import require
from purejaxppo.deploy.metadata import metadata
from purejaxppo.deploy.program import Program
from purejaxppo.files import PathLike, replacing
from purejaxppo.networks.policy import Policy, check_single

_OTHER_FORMATS = re.compile(
    r"\.(np[yz]|pt[h2]?|ckpt|safetensors|pkl|pickle|msgpack|h5|hdf5|keras|pb|tflite|ort|engine"
    r"|mlmodel|mlpackage|zip|gz|tar|json|ya?ml|toml|csv|txt|py|gif|png)"
)


def export(policy: Policy, out: PathLike, *, action_mask: bool | None = None) -> Path:
    """Writes `policy.act` without a key, for a batch of any size, and returns the file's path.

    The format is ONNX if `out` ends in `.onnx`, else serialised StableHLO. `action_mask` says
    whether the file takes masks; by default it does if the training environment gave them.
    """
    check_single(policy, "export")
    if not isinstance(action_mask, bool | None):
        raise ValueError(
            f"action_mask must be True, False or None, not {action_mask!r}. It says whether the "
            "exported policy takes masks as an input."
        )
    masked = policy.origin.masked if action_mask is None else action_mask
    if masked and not policy.model.actions.discrete:
        raise ValueError("action_mask has no meaning for a Box of actions.")
    path = Path(out).expanduser()
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Name a file, such as {path / 'policy.onnx'}.")

    if _OTHER_FORMATS.fullmatch(path.suffix.lower()):
        raise ValueError(
            f"Cannot export to {path.name}, as {path.suffix} stands for another format. End the "
            "name in .onnx for ONNX, or in .stablehlo for JAX."
        )
    # On the host, the weights are plain constants, tied to no device or mesh.
    program = Program.of(jax.device_get(policy), masked)
    if path.suffix.lower() == ".onnx":
        require("onnx", extra="onnx")
        from purejaxppo.deploy.translation import to_onnx

        data = to_onnx(program, metadata(policy, program)).SerializeToString()
    else:
        exporter = jax.export.export(jax.jit(program.act), platforms=("cpu", "cuda", "tpu"))
        data = bytes(exporter(*program.arguments).serialize())
    with replacing(path) as partial:
        partial.write_bytes(data)
    return path
