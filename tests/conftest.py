import signal
from pathlib import Path

import jax
import pytest

# Large programs are shared between the workers, and kept for the next time.
jax.config.update("jax_compilation_cache_dir", str(Path(__file__).parents[1] / ".jax_cache"))
jax.config.update("jax_compilation_cache_max_size", 2**30)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.5)

# A shell's background job ignores Ctrl-C, and so would every command that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="module")
def _free_compiled_programs():
    """Each compiled kernel holds memory maps, and Linux allows a process only 65,530 of them."""
    yield
    jax.clear_caches()


@pytest.fixture(autouse=True, scope="session")
def _own_compilation_cache(tmp_path_factory):
    """That of the commands that the tests start, apart from the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield
