"""The Python files that the kernels copy. Once one is edited, XLA runs, so that the edit counts.

`python -m purejaxppo.kernels.twins` records that the C++ agrees with them again.
"""

import functools
import hashlib
import json
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
RECORD = Path(__file__).with_suffix(".json")
RECORDING = "python -m purejaxppo.kernels.twins"


def fingerprints() -> dict[str, str]:
    """Of each file that the record names, as it is now."""
    return {
        name: hashlib.sha256((PACKAGE / name).read_text("utf-8").encode()).hexdigest()[:16]
        for name in json.loads(RECORD.read_text())
    }


@functools.cache
def edited() -> list[str]:
    recorded = json.loads(RECORD.read_text())
    return [name for name, found in fingerprints().items() if found != recorded[name]]


if __name__ == "__main__":
    RECORD.write_text(json.dumps(fingerprints(), indent=2) + "\n")
    print("Recorded. Now let `make test test-full` compare the kernels with JAX.")
