"""The garbage collector passes over the command's imports, and over nothing of a user's."""

import gc

import jax  # noqa: F401

from purejaxppo.cli.imports import lasting
from tests.commands import python


def test_only_the_commands_own_imports_are_kept_from_the_collector():
    code = """
import gc
from purejaxppo.cli.imports import lasting
with lasting():
    assert not gc.isenabled()
assert gc.isenabled() and gc.get_freeze_count() > 1000
"""
    assert python(code).returncode == 0
    frozen = gc.get_freeze_count()
    with lasting():  # here JAX is loaded, as in a user's program that calls `main`
        assert gc.isenabled()
    assert gc.get_freeze_count() == frozen
