"""Turns a state into plain lists and scalars, and back.

It goes by the values and not by a schema, so a new field or part needs no work here. A state may hold scalars, the
usual containers, and the structs, named tuples, dataclasses and enums of `runbrake.core`. Nothing else can be built
from a snapshot. A dataclass's field with `compare=False` is no part of its value, and comes back as its default.
"""

import dataclasses
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from enum import Enum
from itertools import chain
from types import MappingProxyType, NoneType
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from runbrake.bounded import BoundedMap, LayeredMap
from runbrake.store.hidden_turns import Address, Contents, HiddenTurns

_SCALARS = frozenset({NoneType, bool, int, float, str, bytes})


class Kind(NamedTuple):
    """A class as a snapshot names it."""

    module: str
    name: str
    fields: tuple[str, ...]


class Flat(NamedTuple):
    """A value with each object in it as a list: the place of its class in `kinds`, and then its contents."""

    kinds: list[Kind]
    tree: Any
    size: int
    """About how many bytes of memory the value takes."""


class _Way(NamedTuple):
    """How the objects of a class are taken apart, and put together again."""

    contents: Callable[[Any], Collection[Any]]
    build: Callable[[list[Any]], Any]
    fields: tuple[str, ...] = ()


def flatten(value: object) -> Flat:
    """Raise TypeError if it holds an object of another kind than those above."""
    kinds: list[Kind] = []
    ways: dict[type, tuple[int, _Way]] = {}
    size = 0

    def walk(value: Any) -> list[Any]:
        nonlocal size
        kind = type(value)
        if kind not in ways:
            way = _way_of(kind)
            ways[kind] = (len(kinds), way)
            kinds.append(Kind(kind.__module__, kind.__name__, way.fields))
        number, way = ways[kind]
        contents = way.contents(value)
        # Nothing that is false takes memory of its own: there is only one None, 0 and empty string.
        size += sum(map(sys.getsizeof, filter(None, contents)))
        return [number, *[item if type(item) in _SCALARS else walk(item) for item in contents]]

    tree = walk(value)
    return Flat(kinds, tree, size)


def rebuild(flat: Flat, contents: Contents) -> tuple[Any, list[Address]]:
    """Return the value, and where its bulky hidden turns are. Raise TypeError if a class is not as it was."""
    addresses: list[Address] = []

    def hidden_turns(items: list[Any]) -> HiddenTurns:
        addresses.append(Address(*items[1:]))
        return HiddenTurns(addresses[-1], items[0], contents)

    def builder(kind: Kind) -> Callable[[list[Any]], Any]:
        found = _class_of(kind)
        if found is HiddenTurns:
            return hidden_turns
        way = _way_of(found)
        if way.fields != kind.fields:
            raise TypeError(f"{kind.name} has other fields")
        return way.build

    builders = [builder(kind) for kind in flat.kinds]

    def walk(node: list[Any]) -> Any:
        return builders[node[0]]([walk(item) if type(item) is list else item for item in node[1:]])

    value = walk(flat.tree)
    return value, sorted(addresses)


def _keys_and_values(table: Mapping[Any, Any]) -> list[Any]:
    return list(chain.from_iterable(table.items()))


def _pairs(items: list[Any]) -> Iterable[tuple[Any, Any]]:
    return zip(items[::2], items[1::2], strict=True)


def _bounded_map(items: list[Any]) -> BoundedMap[Any, Any]:
    table: BoundedMap[Any, Any] = BoundedMap(items[0])
    table.update(_pairs(items[1:]))
    return table


_OF_A_BOUNDED_MAP = _Way(lambda table: [table.bound, *_keys_and_values(table)], _bounded_map)
_CONTAINERS: dict[type, _Way] = {
    tuple: _Way(tuple, tuple),
    list: _Way(tuple, list),
    set: _Way(tuple, set),
    frozenset: _Way(tuple, frozenset),
    dict: _Way(_keys_and_values, lambda items: dict(_pairs(items))),
    MappingProxyType: _Way(_keys_and_values, lambda items: MappingProxyType(dict(_pairs(items)))),
    BoundedMap: _OF_A_BOUNDED_MAP,
    LayeredMap: _OF_A_BOUNDED_MAP,
    # `rebuild` puts these together itself, since they need the cache.
    HiddenTurns: _Way(lambda turns: (turns.length, *turns.address), tuple),
}
_CONTAINERS_BY_NAME = {(kind.__module__, kind.__name__): kind for kind in _CONTAINERS}


def _class_of(kind: Kind) -> type:
    found = _CONTAINERS_BY_NAME.get((kind.module, kind.name)) or getattr(sys.modules.get(kind.module), kind.name, None)
    if not isinstance(found, type):
        raise TypeError(f"there is no class {kind.name}")
    return found


def _way_of(kind: Any) -> _Way:
    if kind in _CONTAINERS:
        return _CONTAINERS[kind]
    if not kind.__module__.startswith("runbrake.core."):
        raise TypeError(f"a state cannot hold a {kind.__name__}, which is from outside runbrake.core")

    def by_names(names: tuple[str, ...]) -> Callable[[list[Any]], Any]:
        return lambda items: kind(**dict(zip(names, items, strict=True)))

    if issubclass(kind, Enum):
        return _Way(lambda member: (member.value,), lambda items: kind(items[0]))
    if issubclass(kind, Struct):
        return _Way(astuple, by_names(kind.__struct_fields__), kind.__struct_fields__)
    if hasattr(kind, "_make"):
        return _Way(lambda items: items, kind._make, kind._fields)
    names = tuple(field.name for field in dataclasses.fields(kind) if field.compare)
    return _Way(lambda value: [getattr(value, name) for name in names], by_names(names), names)
