import gc
import shutil
import signal
from pathlib import Path

import jax
import psutil
import pytest
from _pytest import runner

from tests.tuning import tune, with_room

CACHE, LARGEST = Path(__file__).parents[1] / ".jax_cache", 2**31

# Programs are shared between the workers, and kept for the next time. With a largest size JAX locks
# the folder, so none is read half written.
jax.config.update("jax_compilation_cache_dir", str(CACHE))
jax.config.update("jax_compilation_cache_max_size", LARGEST)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
tune()

# A shell's background job ignores Ctrl-C, and so would every command that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_sessionstart(session):
    is_worker = hasattr(session.config, "workerinput")
    if not is_worker and sum(path.stat().st_size for path in CACHE.glob("*-cache")) > LARGEST:
        shutil.rmtree(CACHE)


def pytest_collection_finish():
    gc.freeze()


def pytest_runtest_protocol(item, nextitem):
    return with_room(runner.pytest_runtest_protocol, item, nextitem)


@pytest.fixture(autouse=True, scope="module")
def _free_compiled_programs():
    """Each compiled kernel holds memory maps, and Linux allows a process only 65,530 of them."""
    yield
    maps = Path("/proc/self/maps")
    has_many = not maps.exists() or maps.read_bytes().count(b"\n") > 10_000
    if has_many or psutil.Process().memory_info().rss > 2**31:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(autouse=True, scope="session")
def _own_compilation_cache(tmp_path_factory):
    """That of the commands that the tests start, apart from the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield
