"""A mapping with a bound on its size, whose copies cost little however large it is."""

from collections.abc import ItemsView, Iterator, KeysView, MutableMapping, ValuesView
from typing import Any, NamedTuple, Self, TypeVar, cast

K = TypeVar("K")
V = TypeVar("V")

LARGE = 512
"""A copy of a map with more entries than this shares them with its own copies."""
MAX_CHANGES = 128
"""The most changes that such a copy keeps apart from the shared entries."""
_GONE: Any = object()


class BoundedMap(dict[K, V]):
    """A dict that `put` keeps within a bound, by forgetting the entry that was put longest ago.

    Plain assignment leaves an entry's age as it is, and does not keep the bound.
    """

    __slots__ = ("bound",)

    def __init__(self, bound: int) -> None:
        self.bound = bound

    def put(self, key: K, value: V) -> None:
        """Store the value as the newest entry."""
        self.pop(key, None)
        self[key] = value
        if len(self) > self.bound:
            del self[self.oldest()]

    def oldest(self) -> K:
        return next(iter(self))

    def copy(self) -> Self:
        if len(self) > LARGE:
            # It has every method that the states use.
            return cast(Self, LayeredMap(self.bound, dict(self)))
        # States are copied for every decision, so this avoids a call of `__init__`.
        other = dict.__new__(type(self))
        other.bound = self.bound
        if self:
            other.update(self)
        return other


class _Layers(NamedTuple):
    shared: dict[Any, Any]
    """The oldest entries. This is never changed."""
    changed: dict[Any, Any]
    """The new value of each shared key that has one, or `_GONE`."""
    newest: dict[Any, Any]


class LayeredMap(MutableMapping[K, V]):
    """A large `BoundedMap`, as entries that it shares with its copies and a few changes of its own.

    Looking up a key and changing one cost the same at any size. To go through it, the layers are first merged.
    """

    __slots__ = ("_layers", "_length", "bound")

    def __init__(self, bound: int, shared: dict[K, V]) -> None:
        self.bound = bound
        self._length = len(shared)
        # The layers are replaced together, since the thread that writes a snapshot may merge them during a read.
        self._layers = _Layers(shared, {}, {})

    def copy(self) -> "LayeredMap[K, V]":
        if len(self._layers.changed) + len(self._layers.newest) > MAX_CHANGES:
            self._merged()
        shared, changed, newest = self._layers
        other: LayeredMap[K, V] = object.__new__(LayeredMap)
        other.bound = self.bound
        other._length = self._length
        other._layers = _Layers(shared, changed.copy(), newest.copy())
        return other

    def put(self, key: K, value: V) -> None:
        self.pop(key, None)
        self[key] = value
        if self._length > self.bound:
            del self[self.oldest()]

    def get(self, key: K, default: Any = None) -> Any:
        shared, changed, newest = self._layers
        if key in newest:
            return newest[key]
        value = changed.get(key, shared.get(key, _GONE))
        if value is _GONE:
            return default
        return value

    def pop(self, key: K, default: Any = _GONE) -> Any:
        shared, changed, newest = self._layers
        if key in newest:
            self._length -= 1
            return newest.pop(key)
        value = changed.get(key, shared.get(key, _GONE))
        if value is not _GONE:
            self._length -= 1
            changed[key] = _GONE
            return value
        if default is _GONE:
            raise KeyError(key)
        return default

    def __contains__(self, key: Any) -> bool:
        return self.get(key, _GONE) is not _GONE

    def __getitem__(self, key: K) -> V:
        value: V = self.get(key, _GONE)
        if value is _GONE:
            raise KeyError(key)
        return value

    def __setitem__(self, key: K, value: V) -> None:
        shared, changed, newest = self._layers
        if key in newest:
            newest[key] = value
        elif changed.get(key, shared.get(key, _GONE)) is _GONE:
            newest[key] = value
            self._length += 1
        else:
            changed[key] = value

    def __delitem__(self, key: K) -> None:
        self.pop(key)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[K]:
        return iter(self._merged())

    def __reversed__(self) -> Iterator[K]:
        return reversed(self._merged())

    def __repr__(self) -> str:
        return repr(self._merged())

    def __sizeof__(self) -> int:
        return self._layers.shared.__sizeof__()

    def keys(self) -> KeysView[K]:
        return self._merged().keys()

    def values(self) -> ValuesView[V]:
        return self._merged().values()

    def items(self) -> ItemsView[K, V]:
        return self._merged().items()

    def clear(self) -> None:
        self._layers = _Layers({}, {}, {})
        self._length = 0

    def oldest(self) -> K:
        if len(self._layers.changed) > MAX_CHANGES or len(self._layers.newest) == self._length:
            self._merged()
        shared, changed, _ = self._layers
        oldest: K = next(key for key in shared if changed.get(key) is not _GONE)
        return oldest

    def _merged(self) -> dict[K, V]:
        shared, changed, newest = self._layers
        if not changed and not newest:
            return shared
        merged = shared | changed
        for key, value in changed.items():
            if value is _GONE:
                del merged[key]
        merged.update(newest)
        self._layers = _Layers(merged, {}, {})
        return merged
