"""Claude's streams under InvokeModelWithResponseStream: each `chunk` frame has one Anthropic event in base64."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Collection
from functools import partial

from runbrake.formats import strict
from runbrake.formats.anthropic.stream import AnthropicSplicer
from runbrake.formats.bedrock.frames import FrameSplicer
from runbrake.formats.documents import Json, dumps, loads_object
from runbrake.formats.framing import eventstream, sse
from runbrake.formats.framing.eventstream import Frame
from runbrake.formats.reply import Reply
from runbrake.formats.splicer import StreamRules

_CHUNK = "chunk"


def _wrapped(event: bytes) -> Json:
    return {"bytes": b64encode(event).decode()}


def _unwrapped(payload: bytes) -> bytes | None:
    """Return the event in a chunk's payload, or None if that is not base64."""
    encoded = (loads_object(payload) or {}).get("bytes")
    if not isinstance(encoded, str):
        return None
    try:
        return b64decode(encoded, validate=True)
    except ValueError:
        return None


def _edited_inside(edit: Callable[[bytes], bytes], payload: bytes) -> bytes:
    event = _unwrapped(payload)
    if event is None:
        return edit(payload)
    edited = edit(event)
    return payload if edited == event else dumps(_wrapped(edited))


class _Chunk(sse.Event):
    """An Anthropic event whose bytes are a frame. So whatever passes an event on, or rewrites it, writes frames."""

    @staticmethod
    def of(event: bytes) -> "_Chunk":
        return _Chunk(eventstream.encode(_wrapped(event), _CHUNK), event)

    def with_data(self, value: object) -> bytes:
        return _Chunk.of(dumps(value)).raw


class _Events(AnthropicSplicer):
    @property
    def has_calls(self) -> bool:
        return self._has_calls

    def feed(self, event: sse.Event) -> bytes:
        assert event.data is not None
        if not self.strict:
            return self._take(event, loads_object(event.data))
        data, document = strict.read_body(event.data)
        self._check(document)
        return self._take(event if data == event.data else _Chunk.of(data), document)

    def _take_own(self, document: Json) -> bytes:
        return self._take(_Chunk.of(dumps(document)), document)


class InvokeSplicer(FrameSplicer):
    """Takes the events out of their frames. What is held, dropped or renumbered is for Anthropic's splicer to say."""

    def __init__(self, rules: StreamRules, is_in_a_thread: bool) -> None:
        super().__init__(rules)
        self._events = _Events(rules, is_in_a_thread)

    @property
    def holding(self) -> bool:
        return self._events.holding

    @property
    def is_named(self) -> bool:
        return self._events.is_named

    @property
    def _has_calls(self) -> bool:
        return self._events.has_calls

    def _take(self, frame: Frame) -> bytes:
        event = _unwrapped(frame.data) if frame.label.name == _CHUNK else None
        if event is None:
            if self.strict and b"bytes" in frame.data:
                raise strict.unreadable("an event that is not a chunk of base64")
            return frame.raw
        passing = self._events.feed(_Chunk(frame.raw, event))
        self.upstream_error = self.upstream_error or self._events.upstream_error
        return passing

    def _reply(self) -> Reply:
        return self._events.reply()

    def deliver(self, refused: Collection[int]) -> bytes:
        return self._events.deliver(refused)

    def withhold(self, output: int) -> bytes:
        return super().withhold(output) + self._events.withhold(output)

    def _withhold(self) -> bytes:
        """The queue is the inner splicer's."""
        return b""

    def _start_round(self) -> None:
        """The reply is the inner splicer's."""

    def edited(self, events: bytes, edit: Callable[[bytes], bytes]) -> bytes:
        return super().edited(events, partial(_edited_inside, edit))
