"""JSON that is too large to parse whole.

A parsed value takes twenty times the memory of a short one's text, and the parser holds up every other request. So a
large document is skimmed: its small parts are parsed, and the rest stays encoded as `Bulk`, which is never copied.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeAlias

import msgspec

from runbrake.core.types import digest
from runbrake.formats.documents import Json, Raw, first_byte, loads

MAX_VALUES = 200_000
"""The most values that are parsed of one document. That is more than a model can write in one reply."""
MAX_TEXT_BYTES = 8 * 2**20
"""The most text that is parsed of one document."""
MAX_MODEL_VALUES = 500_000
"""The most that are parsed of a request to a model, or of a reply's calls. A million tokens hold no more."""
_MAX_WIDTH = 1000
"""A list or an object with more items than this is not looked into."""
_MAX_DEPTH = 5
"""Each level is one more pass over the bytes. This reaches the text of a result in an MCP batch."""
_OPENING_BYTES = 256
_PIECE_BYTES = 2**18

Bulk: TypeAlias = msgspec.Raw
Build: TypeAlias = Callable[[list[tuple[str, Any]]], Json]


class _TooWide(Exception):
    pass


class _Key:
    """An object's key. No two are equal, so a key that stands twice is kept twice."""

    def __init__(self, name: str) -> None:
        self.name = name


def has_many_values(data: Raw) -> bool:
    return len(data) >= MAX_VALUES and count_values(data, MAX_VALUES) >= MAX_VALUES


def count_values(data: Raw, most: int) -> int:
    """Count the values in JSON without parsing it. The count ends once it is past `most`."""
    view = memoryview(data)
    # Python also reads UTF-16 and UTF-32, in which this would lose track of the strings.
    if b"\0" in bytes(view[:4]):
        return count_marks(bytes(view))
    count = 0
    quotes = 0
    escape = b""
    for start in range(0, len(view), _PIECE_BYTES):
        piece = escape + view[start : start + _PIECE_BYTES]
        if b"\\" in piece:
            piece = piece.replace(b"\\\\", b"").replace(b'\\"', b"")
        escape = b"\\" if piece.endswith(b"\\") else b""
        between_quotes = piece.split(b'"')
        count += count_marks(b"".join(between_quotes[quotes % 2 :: 2]))
        quotes += len(between_quotes) - 1
        if count > most:
            break
    return count


def count_marks(data: bytes) -> int:
    """Count commas and opening brackets. One of them stands before each value but the first."""
    return sum(map(data.count, b",[{"))


def is_too_much_for_a_model(data: Raw) -> bool:
    return len(data) > 2 * MAX_MODEL_VALUES and count_values(data, MAX_MODEL_VALUES) > MAX_MODEL_VALUES


def has_few_objects(data: Raw) -> bool:
    """Say whether this is a list of at most MAX_VALUES objects. No more than so many are looked at."""
    count = 0

    def counted(_: object) -> None:
        nonlocal count
        count += 1
        if count > MAX_VALUES:
            raise _TooWide

    item: Any = msgspec.defstruct("Item", [], namespace={"__post_init__": counted})
    try:
        msgspec.json.decode(data, type=list[item])
    except (_TooWide, ValueError, RecursionError):
        return False
    return True


def can_be_split(data: bytes) -> bool:
    """Say whether this is an object whose fields can be told apart, and checked, without parsing their values."""
    try:
        names = [key.name for key in _fields(msgspec.Raw(data))]
    except (_TooWide, ValueError, RecursionError):
        return False
    return len(set(names)) == len(names)


def is_large(data: bytes) -> bool:
    return len(data) > MAX_TEXT_BYTES or has_many_values(data)


def skim(data: bytes, build: Build = dict) -> Any:
    """Parse a large document as far as the bounds allow. Raise ValueError if it is not JSON."""
    try:
        return _Skimmer(build).document(data)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except msgspec.DecodeError:
        if has_many_values(data):
            raise
    # Only the standard library reads NaN and half a surrogate pair, and it cannot skip.
    try:
        return json.loads(data, object_pairs_hook=build)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def parse(data: bytes) -> Any:
    """Parse a document of any size, and skim it if it is large."""
    if is_large(data):
        return skim(data)
    return loads(data)


class _Skimmer:
    def __init__(self, build: Build) -> None:
        self._build = build
        self._text_room = MAX_TEXT_BYTES
        # A value takes at least two bytes, with its comma.
        self._structure_room = 2 * MAX_VALUES

    def document(self, data: bytes) -> Any:
        if data.startswith((b"[", b"{")):
            # Splitting it checks all of it, so one pass is saved.
            with suppress(_TooWide):
                return self._split(msgspec.Raw(data), depth=0)
        return self.value(msgspec.json.decode(data, type=msgspec.Raw), depth=0)

    def value(self, raw: msgspec.Raw, depth: int) -> Any:
        size = len(raw)
        if first_byte(raw) not in b"[{":
            if size > self._text_room:
                return raw
            self._text_room -= size
            return loads(raw)
        if size <= self._structure_room:
            self._structure_room -= size
            return json.loads(bytes(raw), object_pairs_hook=self._build)
        if depth >= _MAX_DEPTH or self._structure_room <= 0:
            return raw
        try:
            return self._split(raw, depth)
        except _TooWide:
            self._structure_room -= _MAX_WIDTH
            return raw

    def _split(self, raw: msgspec.Raw, depth: int) -> Any:
        if first_byte(raw) == ord("["):
            return self._values(_items(raw), depth)
        fields = _fields(raw)
        values = self._values(list(fields.values()), depth)
        return self._build([(key.name, value) for key, value in zip(fields, values, strict=True)])

    def _values(self, parts: list[msgspec.Raw], depth: int) -> list[Any]:
        self._structure_room -= 2 * len(parts)
        values: list[Any] = [None] * len(parts)
        # The smallest come first, so that an id or a name is read wherever it stands.
        for index in sorted(range(len(parts)), key=lambda index: len(parts[index])):
            values[index] = self.value(parts[index], depth + 1)
        return values


@cache
def _short_list() -> type[msgspec.Struct]:
    """Return a type for which msgspec gives up at the first item too many. With a list, it would count at the end."""
    fields = [(f"item{number}", msgspec.Raw, msgspec.Raw()) for number in range(_MAX_WIDTH)]
    return msgspec.defstruct("ShortList", fields, array_like=True, forbid_unknown_fields=True)


def _items(raw: msgspec.Raw) -> list[msgspec.Raw]:
    try:
        found = msgspec.json.decode(raw, type=_short_list())
    except msgspec.ValidationError:
        raise _TooWide from None
    return [item for item in msgspec.structs.astuple(found) if len(item)]


def _fields(raw: msgspec.Raw) -> dict[_Key, msgspec.Raw]:
    count = 0

    def counted(_: type, name: str) -> _Key:
        nonlocal count
        count += 1
        if count > _MAX_WIDTH:
            raise _TooWide
        return _Key(name)

    return msgspec.json.decode(raw, type=dict[_Key, msgspec.Raw], dec_hook=counted)


def is_in(value: object) -> bool:
    """Say whether any part of a skimmed value is still encoded."""
    pending = [value]
    while pending:
        part = pending.pop()
        if isinstance(part, Bulk):
            return True
        if isinstance(part, dict):
            pending += part.values()
        elif isinstance(part, list):
            pending += part
    return False


def summarised(value: object) -> object:
    """Return a skimmed value with a summary in place of each part that is still encoded."""
    return _replaced(value, summary)


def with_texts(value: object) -> object:
    """Return a skimmed value with all its texts parsed. Lists and objects that are still encoded stay so."""
    return _replaced(value, _parsed_if_text)


def _parsed_if_text(part: Bulk) -> object:
    if first_byte(part) in b"[{":
        return part
    return loads(part)


def _replaced(value: object, replace: Callable[[Bulk], object]) -> object:
    if isinstance(value, Bulk):
        return replace(value)
    # A part that was parsed whole may be too deep for this recursion.
    if isinstance(value, dict) and is_in(value):
        return {key: _replaced(part, replace) for key, part in value.items()}
    if isinstance(value, list) and is_in(value):
        return [_replaced(part, replace) for part in value]
    return value


def summary(data: Raw) -> str:
    """Return a short text that is equal only for equal bytes, and like that of bytes which start alike."""
    view = memoryview(data)
    return f"{str(view[:_OPENING_BYTES], 'utf-8', 'replace')} #{digest(view)}"
