"""JAX's persistent compilation cache, so that a config compiles only on its first run."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

_LARGEST = 2 * 2**30  # bytes. Past that, JAX drops what was used longest ago


@contextlib.contextmanager
def compilation_cache_on() -> Iterator[None]:
    """For this block alone. A cache folder that the user has chosen is kept."""
    wanted: dict[str, Any] = {"jax_persistent_cache_min_compile_time_secs": 0.0}
    # Only process 0 writes it. Without a shared home, the others would then wait for ever for that
    # one's part in compiling.
    if jax.config.values["jax_compilation_cache_dir"] is None and jax.process_count() == 1:
        wanted["jax_compilation_cache_dir"] = platformdirs.user_cache_dir("purejaxppo")
        wanted["jax_compilation_cache_max_size"] = _LARGEST
    before = {name: jax.config.values[name] for name in wanted}
    _configure(wanted)
    try:
        yield
    finally:
        _configure(before)


def own_folder() -> Path | None:
    """That of the cache, unless it is off or the user has moved it, perhaps to a shared place."""
    folder, values = platformdirs.user_cache_dir("purejaxppo"), jax.config.values
    is_own = values["jax_compilation_cache_dir"] == folder
    return Path(folder) if is_own and values["jax_enable_compilation_cache"] else None


def _configure(options: dict[str, Any]) -> None:
    for name, value in options.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()  # JAX reads these options once, at its first compilation
