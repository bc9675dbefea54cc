"""For formats in which one turn is several entries of the history.

Each message is wrapped as `{"role": ROLE, "items": [...]}`, and the model's consecutive entries share a wrapper.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

import msgspec

from runbrake.core.faults import Cause, Fault
from runbrake.formats.documents import Json, Raw, as_objects, join_list, loads_object

H = TypeVar("H", bound=msgspec.Struct)


class Grouper(Generic[H]):
    """`head` has the few fields of an entry that `role` needs, so that the rest is not parsed."""

    def __init__(self, key: str, head: type[H], role: Callable[[H], str]) -> None:
        self._key, self._head, self._role = key, head, role
        self._decode = msgspec.json.Decoder(head).decode

    def _role_of(self, at: int, entry: Raw) -> str:
        try:
            return self._role(self._decode(entry))
        except (ValueError, RecursionError):
            try:
                return self._role(msgspec.convert(loads_object(entry), self._head))
            except ValueError:
                raise Fault(Cause.BAD_REQUEST, f"`{self._key}[{at}]` is not an object of the expected form") from None

    def wrap(self, entries: Sequence[Raw]) -> list[Raw]:
        groups: list[tuple[str, list[Raw]]] = []
        for at, entry in enumerate(entries):
            role = self._role_of(at, entry)
            if role == "assistant" and groups and groups[-1][0] == role:
                groups[-1][1].append(entry)
            else:
                groups.append((role, [entry]))
        return [b'{"role":"%s","items":%s}' % (role.encode(), join_list(items)) for role, items in groups]


def unwrap(messages: Iterable[Raw]) -> bytes:
    inner = (data[data.index(b"[") + 1 : -2] for data in map(bytes, messages))
    return join_list([items for items in inner if items])


def message(role: str, items: list[Json]) -> Json:
    return {"role": role, "items": items}


def items_of(holder: Json) -> list[Json]:
    return as_objects(holder.get("items"))
