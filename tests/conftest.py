import jax
import pytest


@pytest.fixture(autouse=True, scope="module")
def _free_compiled_programs():
    """Each compiled kernel holds memory maps, and Linux allows a process only 65,530 of them."""
    yield
    jax.clear_caches()
