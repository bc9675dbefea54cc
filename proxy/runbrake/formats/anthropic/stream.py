"""Anthropic Messages streams."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from runbrake.core.loops.degenerate import Part
from runbrake.formats import strict
from runbrake.formats.anthropic import links
from runbrake.formats.anthropic.replies import (
    INPUT_FIELDS,
    checked_calls,
    is_blank_text,
    is_call,
    is_checked_call,
    make_reply,
)
from runbrake.formats.block_splicer import BlockSplicer, Queued
from runbrake.formats.documents import (
    Growing,
    Json,
    as_count,
    as_index,
    as_object,
    as_objects,
    as_text,
    dumps,
    loads_object,
)
from runbrake.formats.framing import sse
from runbrake.formats.reply import Reply
from runbrake.formats.splicer import SseSplicer, StreamRules

_CLOSING = ("message_delta", "message_stop")
# These fields of a delta do not become fields of its block, and a request may not have them there.
_NOT_OF_THE_BLOCK = ("type", "name", "estimated_tokens")
_WRITTEN: dict[str, Part] = {"text": "text", "thinking": "thinking", "partial_json": "arguments"}


class _Opening(NamedTuple):
    """A `message_start` that has blocks inside. The queue starts with the usual events for it."""

    raw: bytes
    events: int
    blocks: int


def _whole(block: Growing) -> Json:
    whole = block.whole()
    arguments = whole.pop("partial_json", None)
    if arguments:
        whole["input"] = loads_object(as_text(arguments)) or {}
    return whole


def _spread_out(start: Json) -> Iterator[Json]:
    """Yield the usual events for a `message_start` that has its blocks inside, as a call from running code has."""
    message = start["message"]
    yield start | {"message": message | {"content": [], "stop_reason": None}}
    for index, block in enumerate(as_objects(message["content"])):
        if is_call(block):
            delta = {"type": "input_json_delta", "partial_json": dumps(block.get("input") or {}).decode()}
            yield {"type": "content_block_start", "index": index, "content_block": block | {"input": {}}}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        else:
            yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_stop", "index": index}
    if message.get("stop_reason"):
        ending = {key: message.get(key) for key in ("stop_reason", "stop_sequence", "container")}
        yield {"type": "message_delta", "delta": ending, "usage": as_object(message.get("usage"))}


class AnthropicSplicer(BlockSplicer[sse.Event], SseSplicer):
    INDEX = "index"

    def __init__(self, rules: StreamRules, is_in_a_thread: bool = False) -> None:
        super().__init__(rules)
        self._is_in_a_thread = is_in_a_thread

    def _start_round(self) -> None:
        super()._start_round()
        self._opening: _Opening | None = None
        self._message: Json = {}
        self._usage: Json = {}
        # A block is known by its position in this list, since some servers use an index twice.
        self._blocks: list[Growing] = []
        self._block_at: dict[int | None, int] = {}
        self._call_blocks: list[int] = []
        self._left_out: set[int] = set()
        self._ended = False

    @property
    def _calls(self) -> list[int]:
        return self._call_blocks

    @property
    def is_named(self) -> bool:
        return not self.holds_all

    @property
    def _has_calls(self) -> bool:
        return bool(self._calls)

    # Reading

    def _check(self, document: Json) -> None:
        # Some clients go by the event's name and some by its `type`, so every event is searched for every field.
        kind = document.get("type")
        if "content_block" in document:
            starts_a_call = is_checked_call(strict.object_at(document, "content_block"))
            if starts_a_call and kind != "content_block_start":
                raise strict.stray_call()
        # An error may have plain text under `message`.
        if "message" in document and not isinstance(document["message"], str):
            opens_with_calls = checked_calls(strict.object_at(document, "message"))
            if opens_with_calls and kind != "message_start":
                raise strict.stray_call()
        delta = as_object(document.get("delta"))
        if delta.get("name"):
            raise strict.unreadable("a call whose name changes")
        for holder in (document, delta):
            if "content" in holder and checked_calls(holder):
                raise strict.stray_call()

    def _take(self, event: sse.Event, document: Json | None) -> bytes:
        document = document or {}
        kind = as_text(document.get("type"))
        match kind:
            case "content_block_delta":
                self._add_delta(document)
            case "content_block_start":
                self._start_block(document)
            case "content_block_stop" if document.get("incomplete"):
                self._leave_out_block(document)
            case "message_start":
                message = as_object(document.get("message"))
                if not all(map(is_blank_text, as_objects(message.get("content")))):
                    self._hold_opening(event, document)
                    return b""
                self._update(message, message.get("usage"))
            case "message_delta":
                self._update(as_object(document.get("delta")), document.get("usage"))
                self._held = True
                # Some servers send no `message_stop`.
                self._ended = bool(self._message.get("stop_reason"))
            case "message_stop":
                self._held = True
                self._ended = True
            case "error":
                self.upstream_error = True
                return event.raw

        block = None
        if kind.startswith("content_block_"):
            block = self._block_at.get(as_index(document.get("index")))
        return self._queue_or_pass(Queued(event, document, block))

    def _hold_opening(self, event: sse.Event, start: Json) -> None:
        is_first = not self._queue and not self._blocks
        self._held = True
        for document in _spread_out(start):
            self._take_own(document)
        if is_first:
            self._opening = _Opening(event.raw, len(self._queue), len(self._blocks))

    def _take_own(self, document: Json) -> bytes:
        return self._take(sse.parse(sse.encode(document, document["type"])), document)

    def _start_block(self, document: Json) -> None:
        block = as_object(document.get("content_block"))
        position = len(self._blocks)
        self._blocks.append(Growing(block))
        self._block_at[as_index(document.get("index"))] = position
        if is_call(block):
            self._call_blocks.append(position)
            self._held = self._held or self.must_hold(as_text(block.get("name")))

    def _add_delta(self, document: Json) -> None:
        position = self._block_at.get(as_index(document.get("index")))
        if position is None:
            return
        block = self._blocks[position]
        for key, value in as_object(document.get("delta")).items():
            if key == "citation":
                block.add("citations", [value])
            elif key not in _NOT_OF_THE_BLOCK:
                block.add(key, value)
            if self.listener and key in _WRITTEN:
                self.listener(_WRITTEN[key], as_text(value))

    def _leave_out_block(self, document: Json) -> None:
        """Forget a block that the provider has cut off, and that is no part of the turn."""
        position = self._block_at.get(as_index(document.get("index")))
        if position is None:
            return
        if position in self._calls:
            # A client that does not know `incomplete` would run the call, so the rules still judge it.
            if self.must_hold(as_text(self._blocks[position].whole().get("name"))):
                return
            self._call_blocks.remove(position)
        self._left_out.add(position)

    def _update(self, fields: Json, usage: object) -> None:
        """Take in the message's own fields. Counts are totals so far, so the last value of each stands."""
        self._message |= {key: value for key, value in fields.items() if value is not None}
        self._usage |= {key: value for key, value in as_object(usage).items() if value is not None}

    def _reply(self) -> Reply:
        blocks = [_whole(block) for at, block in enumerate(self._blocks) if at not in self._left_out]
        reply = make_reply(self._message | {"content": blocks, "usage": self._usage})
        reply.ended = self._ended
        return links.linked(reply, self._message, self._is_in_a_thread)

    # Writing

    def keep_alive(self) -> bytes:
        return sse.encode({"type": "ping"}, "ping")

    def error_event(self, document: Json) -> bytes:
        return sse.encode(document, "error")

    def _flush(self, dropped: Collection[int], delivers: bool) -> bytes:
        queue, self._queue = self._queue, []
        rendered = [self._render(queued, dropped, delivers) for queued in queue]
        opening, self._opening = self._opening, None
        if opening and delivers and not dropped and not self.round:
            # Clients differ on what a later event adds to a block that was whole, so then they get the usual events.
            later_blocks = [queued.block for queued in queue[opening.events :] if queued.block is not None]
            if all(block >= opening.blocks for block in later_blocks):
                rendered[: opening.events] = [opening.raw]
        return b"".join(rendered)

    def _render_message_event(
        self, event: sse.Event, document: Json, dropped: Collection[int], delivers: bool
    ) -> bytes:
        kind = document.get("type")
        if kind == "message_start" and self._has_opened:
            return b""
        if kind in _CLOSING and not delivers:
            return b""
        lost_every_call = self._loses_every_call(dropped)
        if kind == "message_delta" and (self.round or lost_every_call):
            return event.with_data(self._spliced_ending(document, lost_every_call))
        return event.raw

    def _client_index(self, block: int, document: Json) -> int:
        index = super()._client_index(block, document)
        # The client drops such a block, so the next one takes its index.
        if document.get("incomplete"):
            self._blocks_sent = index
        return index

    def _spliced_ending(self, document: Json, lost_every_call: bool) -> Json:
        if lost_every_call:
            document = document | {"delta": as_object(document.get("delta")) | {"stop_reason": "end_turn"}}
        # The client has the first round's `message_start`, so every input count is overwritten here.
        usage = {key: as_count(self._usage.get(key)) for key in INPUT_FIELDS}
        usage["output_tokens"] = as_count(self._usage.get("output_tokens")) + self.earlier_output
        return document | {"usage": as_object(document.get("usage")) | usage}
