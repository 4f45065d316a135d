"""A frozen, hashable mapping, so that a `Config` with environment parameters can be hashed."""

from collections.abc import Iterator, Mapping
from typing import Any


def plain(value: Any) -> Any:
    """NumPy's and JAX's scalars and arrays as Python's numbers and lists."""
    return value.tolist() if hasattr(value, "tolist") else value


def _frozen(value: Any) -> Any:
    value = plain(value)
    if isinstance(value, Mapping):
        return FrozenDict(value)
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


class FrozenDict(Mapping[str, Any]):
    """A copy of a dict that cannot change. Lists and arrays come back as they went in."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = {name: _frozen(value) for name, value in values.items()}
        self._lists = {name for name, value in values.items() if isinstance(plain(value), list)}

    @staticmethod
    def can_hold(values: Mapping[Any, Any]) -> bool:
        try:
            hash(FrozenDict(values))
        except TypeError:
            return False
        return all(isinstance(name, str) for name in values)

    def __getitem__(self, name: str) -> Any:
        value = self._values[name]
        return _as_lists(value) if name in self._lists else value

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mapping) and self._values == FrozenDict(other)._values

    def __hash__(self) -> int:
        return hash(frozenset(self._values.items()))

    def __repr__(self) -> str:
        return repr(dict(self))


def _as_lists(value: Any) -> Any:
    return list(map(_as_lists, value)) if isinstance(value, tuple) else value
