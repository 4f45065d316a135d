"""A bookmark: how to call a compiled program, and the name under which JAX's cache has its code.

`jax.experimental.serialize_executable` will not do. On a CPU it leaves out the machine code of a
program that came from that cache. So this file alone uses JAX's insides, and only where tests have.
"""

import contextlib
import io
import logging
import pickle
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax

_TESTED = ((0, 10), (0, 11))


def are_supported() -> bool:
    return jax.__version_info__[:2] in _TESTED


class Bookmark(NamedTuple):
    key: str  # in JAX's cache
    devices: list[int]
    call: bytes  # the pickled shapes, trees and shardings of its arguments and results

    def code(self) -> Any:
        """None if the cache has dropped it. XLA does this work without Python's lock."""
        from jax._src.compilation_cache import get_executable_and_time
        from jaxlib.xla_client import DeviceList

        devices = DeviceList(tuple(_objects()[number] for number in self.devices))
        return get_executable_and_time(self.key, None, _objects()["client"], devices)[0]

    def opened(self, code: Any) -> jax.stages.Compiled | None:
        if code is None:
            return None
        reader = _Reader(io.BytesIO(self.call), _objects() | {"code": code})
        unloaded, args_info, out_tree = reader.load()
        return jax.stages.Compiled(unloaded.load(), [], args_info, out_tree)


def compiled(lowered: jax.stages.Lowered) -> tuple[jax.stages.Compiled, Bookmark | None]:
    """The program, and its bookmark if it can have one."""
    with _keys_looked_up() as keys:
        program: Any = lowered.compile()
    with contextlib.suppress(Exception):  # not every pytree can be pickled
        (key,), code = keys, program.runtime_executable()
        parts = program._executable._unloaded_executable, program.args_info, program.out_tree
        trees = program.in_tree, program.out_tree
        if pickle.loads(pickle.dumps(trees)) == trees and not program._params.const_args:
            _Writer(file := io.BytesIO(), _objects() | {"code": code}).dump(parts)
            return program, Bookmark(key, [x.id for x in code.local_devices()], file.getvalue())
    return program, None


def _objects() -> dict[int | str, Any]:
    """Those of this process that cannot be pickled, by the names that stand in for them."""
    return {"client": jax.devices()[0].client, **{x.id: x for x in jax.devices()}}


@contextlib.contextmanager
def _keys_looked_up() -> Iterator[list[str]]:
    """JAX names them only in its log. What that would not have shown stays hidden."""
    logger, keys = logging.getLogger("jax._src.compiler"), []
    level, shown = logger.level, logger.getEffectiveLevel()

    def note(record: Any) -> bool:
        if str(record.msg).lower().startswith("persistent compilation cache"):
            keys.append(record.args[-1])
        return record.levelno >= shown

    logger.addFilter(note)
    logger.setLevel(logging.DEBUG)
    try:
        yield keys
    finally:
        logger.setLevel(level)
        logger.removeFilter(note)


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, objects: dict[int | str, Any]) -> None:
        super().__init__(file)
        self._names = {id(x): name for name, x in objects.items()}

    def persistent_id(self, value: Any) -> Any:
        return self._names.get(id(value))


class _Reader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, objects: dict[int | str, Any]) -> None:
        super().__init__(file)
        self._objects = objects

    def persistent_load(self, name: Any) -> Any:
        return self._objects[name]
