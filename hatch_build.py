"""Compile the native kernels into a wheel, or in place for an editable install."""

import runpy
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags


class KernelsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        kernels = runpy.run_path(str(Path(self.root, "purejaxppo/kernels/build.py")))
        self.scratch = tempfile.TemporaryDirectory()
        in_place = version == "editable"
        # Each name holds a hash of the sources, so a second environment can share the first's.
        sets = kernels["INSTRUCTION_SETS"] if in_place else ()
        if sets and all(kernels["library_path"](x).exists() for x in sets):
            return
        try:
            built = kernels["build"](kernels["LIBRARIES"] if in_place else Path(self.scratch.name))
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"{kernels['NOT_BUILT']} Training will take XLA. {error}")
            return
        if not in_place:
            build_data["force_include"] |= {
                str(path): f"purejaxppo/kernels/lib/{path.name}" for path in built
            }
            # The kernels use nothing of Python's, so one wheel serves all its versions.
            # A manylinux or musllinux tag would promise more than a local build keeps.
            general = "manylinux", "musllinux"
            platform = next(x for x in platform_tags() if not x.startswith(general))
            build_data.update(tag=f"py3-none-{platform}", pure_python=False)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
