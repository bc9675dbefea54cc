"""Server-sent events, kept with the bytes that they came in."""

import re
from typing import NamedTuple

from runbrake.core.faults import Cause, Fault
from runbrake.formats.documents import dumps

MAX_EVENT_BYTES = 32 * 2**20
_BLANK_LINE = re.compile(rb"\n\r?\n|\r\r")
_ONE_LINE = re.compile(rb"data: .*\n\n")
_BOM = b"\xef\xbb\xbf"


class Event(NamedTuple):
    raw: bytes
    data: bytes | None

    def with_data(self, value: object) -> bytes:
        """The same event, with its name and id, and other data."""
        others = [line + b"\n" for line in self.raw.splitlines() if line and not line.startswith(b"data:")]
        return b"".join(others) + encode(value)


def encode(value: object, name: str = "") -> bytes:
    return b"%sdata: %s\n\n" % (f"event: {name}\n".encode() if name else b"", dumps(value))


def _parse(raw: bytes) -> Event:
    lines = [line[5:].removeprefix(b" ") for line in raw.removeprefix(_BOM).splitlines() if line.startswith(b"data:")]
    return Event(raw, b"\n".join(lines) if lines else None)


class Parser:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[Event]:
        if not self._buffer and _ONE_LINE.fullmatch(chunk) and b"\r" not in chunk:
            return [Event(chunk, chunk[6:-2])]
        searched = max(0, len(self._buffer) - 2)
        self._buffer += chunk
        events, start = [], 0
        for end in [found.end() for found in _BLANK_LINE.finditer(self._buffer, searched)]:
            events.append(_parse(bytes(self._buffer[start:end])))
            start = end
        del self._buffer[:start]
        if len(self._buffer) > MAX_EVENT_BYTES:
            raise Fault(Cause.UPSTREAM_FAILED, f"the upstream sent an event of over {MAX_EVENT_BYTES >> 20} MiB")
        return events

    def finish(self) -> list[Event]:
        """What followed the last blank line. Some servers end their last event with the connection."""
        return [_parse(bytes(self._buffer))] if self._buffer else []
