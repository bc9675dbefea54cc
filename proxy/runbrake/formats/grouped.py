"""Gives messages to the formats in which one turn is several entries of the history.

Each message is wrapped as `{"role": ROLE, "items": [...]}`, and the model's consecutive entries share a wrapper.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

import msgspec

from runbrake.core.faults import Cause, Fault
from runbrake.formats.documents import Json, Raw, as_objects, join_list, loads_object
from runbrake.formats.memos import Memo, Wrapped

H = TypeVar("H", bound=msgspec.Struct)


class Grouper(Generic[H]):
    """Wraps the entries under a request's `key`. `head` has the few fields that `role` needs; no other is parsed."""

    def __init__(self, key: str, head: type[H], role: Callable[[H], str]) -> None:
        self._key = key
        self._head = head
        self._role = role
        self._decode = msgspec.json.Decoder(head).decode

    def _role_of(self, at: int, entry: Raw) -> str:
        try:
            return self._role(self._decode(entry))
        except (ValueError, RecursionError):
            # msgspec refuses some JSON that real clients send, and `loads_object` takes that too.
            try:
                return self._role(msgspec.convert(loads_object(entry), self._head))
            except ValueError:
                raise Fault(Cause.BAD_REQUEST, f"`{self._key}[{at}]` is not an object of the expected form") from None

    def wrap(self, entries: Sequence[Raw], memo: Memo | None = None) -> list[Raw]:
        """Return the entries as messages, each still encoded. With a memo, a role must depend on its entry alone."""
        wrapped: list[Wrapped] = []
        if memo and memo.name == self._key:
            wrapped = memo.wrapped
        end = wrapped[-1].end if wrapped else 0
        groups: list[tuple[str, list[Raw]]] = []
        for at, entry in enumerate(entries[end:], end):
            role = self._role_of(at, entry)
            if role == "assistant" and groups and groups[-1][0] == role:
                groups[-1][1].append(entry)
            else:
                groups.append((role, [entry]))
        for role, items in groups:
            end += len(items)
            wrapped.append(Wrapped(end, b'{"role":"%s","items":%s}' % (role.encode(), join_list(items))))
        return [each.message for each in wrapped]


def unwrap(messages: Iterable[Raw]) -> bytes:
    """Return the entries of these messages as one list. The first `[` of a wrapper opens its items."""
    inner = (data[data.index(b"[") + 1 : -2] for data in map(bytes, messages))
    return join_list([items for items in inner if items])


def message(role: str, items: list[Json]) -> Json:
    return {"role": role, "items": items}


def is_message(holder: Json) -> bool:
    """Tell a message from a result, which has no wrapper."""
    return "items" in holder


def items_of(holder: Json) -> list[Json]:
    return as_objects(holder.get("items"))
