"""Turns the events of one decision into a stored record, and back.

Replicas of several releases share a store, and a release refuses a record that has a higher `format` than its own or an
unknown type in `events`. So each record asks as little of its reader as it can:

- Its `format` is the highest `min_format` of its own events, whatever else the writer knows.
- A `skippable` event is stored in the optional field `extra`, where a reader passes over the types that it lacks.
"""

import operator
from collections.abc import Collection, Iterable, Sequence
from functools import reduce
from typing import Any

import msgspec
from msgspec import Raw, Struct

from runbrake.core.events import EVENT_TYPES, Event, Record
from runbrake.core.faults import Cause, Fault
from runbrake.core.types import clean

FIRST_FORMAT = 1

# An event that is carried over from another state may have a stand-in for a sequence, which gives its items when read.
_encode = msgspec.json.Encoder(enc_hook=list).encode


class _RecordWithExtra(Record, frozen=True):
    extra: Sequence[tuple[int, Event]] = ()
    """The skippable events, each after the number of `events` that precede it."""


class _Tagged(Struct):
    type: str


class Codec:
    """Writes and reads records as a release that knows the given event types does."""

    def __init__(self, event_types: Collection[type[Event]]) -> None:
        required = [kind for kind in event_types if not kind.skippable]
        self.formats = range(FIRST_FORMAT, max(kind.min_format for kind in required) + 1)
        """The formats of records and exports that this codec's release can read."""
        self._skippable = {kind.__struct_config__.tag: kind for kind in event_types if kind.skippable}

        any_required: Any = reduce(operator.or_, required)
        fields: list[Any] = [
            ("format", int),
            ("at", float),
            ("events", list[any_required]),
            ("revision", str, ""),
            ("extra", tuple[tuple[int, Raw], ...], ()),
        ]
        self._decoder: msgspec.json.Decoder[Any] = msgspec.json.Decoder(msgspec.defstruct("StoredRecord", fields))

    def encode(self, at: float, events: Iterable[Event], revision: str) -> bytes:
        """Return the record's bytes. Raise UnicodeEncodeError if the events need `cleaned` first."""
        record_format = FIRST_FORMAT
        required: list[Event] = []
        extra: list[tuple[int, Event]] = []
        for event in events:
            if event.skippable:
                extra.append((len(required), event))
                continue
            required.append(event)
            if event.min_format > record_format:
                record_format = event.min_format

        if extra:
            return _encode(_RecordWithExtra(record_format, at, required, revision, extra))
        return _encode(Record(record_format, at, required, revision))

    def decode(self, data: bytes) -> Record:
        """Return the record with its events in their first order. Raise Fault if it cannot be understood."""
        try:
            stored = self._decoder.decode(data)
            # Going backwards, no insertion moves the place of one that is still to come.
            for place, raw in reversed(stored.extra):
                kind = self._skippable.get(msgspec.json.decode(raw, type=_Tagged).type)
                if kind:
                    stored.events.insert(place, msgspec.json.decode(raw, type=kind))
        except msgspec.DecodeError:
            raise _unreadable() from None

        if stored.format > self.formats[-1]:
            raise _unreadable()
        return Record(stored.format, stored.at, stored.events, stored.revision)


CODEC = Codec(EVENT_TYPES)


def _unreadable() -> Fault:
    return Fault(Cause.STORE_FAILED, "this trajectory's log is damaged, or was written by a later runbrake")


def lowest_format(records: Iterable[Record]) -> int:
    """Return the lowest format in which all of the records can be understood."""
    return max((record.format for record in records), default=FIRST_FORMAT)


def cleaned(event: Event) -> Event:
    """Return a copy that can be encoded. JSON from outside may hold half a surrogate pair, and UTF-8 cannot."""
    return msgspec.convert(_clean_all(msgspec.to_builtins(event, enc_hook=list)), type(event))


def _clean_all(value: object) -> object:
    if isinstance(value, str):
        return clean(value)
    if isinstance(value, dict):
        return {_clean_all(key): _clean_all(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_clean_all(item) for item in value]
    return value
