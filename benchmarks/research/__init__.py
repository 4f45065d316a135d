"""What objectives, levels, trials and demonstrations achieve: `make bench-research`."""

from typing import Any

# For each measure, the seeds' values with the feature and without it.
Found = dict[str, tuple[Any, ...]]
