"""What makes tracing and the compile cache cheaper in a process that runs tests."""

import gc

from jax._src.lru_cache import LRUCache


def tune():
    # Tracing makes millions of objects, and hardly any garbage that only the collector can find.
    gc.set_threshold(100_000, 20, 100)
    # To keep the cache small, JAX would read its whole folder before each write.
    LRUCache._evict_if_needed = lambda *_, **__: None


def with_room(function, *args, **keywords):
    """Calls it above a frame so large that Python takes 2 MB of stack at once.

    Otherwise Python maps and unmaps 16 kB each time that JAX's deep calls cross the end of a piece.
    """
    return function(*args, **keywords)


with_room.__code__ = with_room.__code__.replace(co_stacksize=2**17)
