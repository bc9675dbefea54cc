"""Server-sent events. Each keeps the bytes that it came in, so that it can be passed on unchanged."""

import re
from typing import NamedTuple

from runbrake.core.faults import Cause, Fault
from runbrake.formats.documents import dumps

CONTENT_TYPE = "text/event-stream"
MAX_EVENT_BYTES = 32 * 2**20
KEEP_ALIVE = b": keep-alive\n\n"
_BLANK_LINE = re.compile(rb"\n\r?\n|\r\r")
_ONE_LINE = re.compile(rb"data: .*\n\n")
_NAME_LINE = re.compile(rb"event: [\w.]+\r?\n")
_BOM = b"\xef\xbb\xbf"
_LONGEST_FRAME = len(b"data: \r\n\r\n")


class Event(NamedTuple):
    raw: bytes
    data: bytes | None
    """The event's `data:` lines, joined. It is None if there are none, as in a comment."""

    @property
    def is_simple(self) -> bool:
        """Say whether the event is one `data:` line, perhaps after its name, with no room for anything else."""
        if self.data is None:
            return False
        framing = len(self.raw) - len(self.data)
        if framing <= _LONGEST_FRAME:
            return True
        name = _NAME_LINE.match(self.raw)
        return name is not None and framing - name.end() <= _LONGEST_FRAME

    def other_lines(self) -> list[bytes]:
        """Return the lines that are not data, such as the event's name and its id."""
        return [line for line in _lines(self.raw) if line and not line.startswith(b"data:")]

    def with_data(self, value: object) -> bytes:
        """Encode the same event, with its name and id, around other data."""
        return b"".join([line + b"\n" for line in self.other_lines()]) + encode(value)

    def replaced(self, value: object) -> "Event":
        """Return the event that `with_data` encodes."""
        return parse(self.with_data(value))


def encode(value: object, name: str = "") -> bytes:
    if name:
        return b"event: %s\ndata: %s\n\n" % (name.encode(), dumps(value))
    return b"data: %s\n\n" % dumps(value)


def parse(raw: bytes) -> Event:
    """Read the bytes of one event."""
    data = [line[5:].removeprefix(b" ") for line in _lines(raw) if line.startswith(b"data:")]
    return Event(raw, b"\n".join(data) if data else None)


def _lines(raw: bytes) -> list[bytes]:
    return raw.removeprefix(_BOM).splitlines()


class Parser:
    """Cuts a stream into events, wherever its chunks happen to end."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def lone_data(self, chunk: bytes) -> bytes | None:
        """Return the data of a chunk that is exactly one event of one line, as most are. It need not then be fed."""
        if not self._buffer and _ONE_LINE.fullmatch(chunk) and b"\r" not in chunk:
            return chunk[6:-2]
        return None

    def feed(self, chunk: bytes) -> list[Event]:
        """Return the events that this chunk completes."""
        data = self.lone_data(chunk)
        if data is not None:
            return [Event(chunk, data)]

        # The buffer has been searched already, but a blank line may begin in its last two bytes.
        searched = max(0, len(self._buffer) - 2)
        self._buffer += chunk
        ends = [found.end() for found in _BLANK_LINE.finditer(self._buffer, searched)]
        events = []
        start = 0
        for end in ends:
            events.append(parse(bytes(self._buffer[start:end])))
            start = end
        del self._buffer[:start]
        if len(self._buffer) > MAX_EVENT_BYTES:
            raise Fault(Cause.UPSTREAM_FAILED, f"the upstream sent an event of over {MAX_EVENT_BYTES >> 20} MiB")
        return events

    def finish(self) -> list[Event]:
        """Return what followed the last blank line, since some servers end their last event with the connection."""
        if not self._buffer:
            return []
        return [parse(bytes(self._buffer))]
