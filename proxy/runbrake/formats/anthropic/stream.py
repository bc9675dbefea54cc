"""Anthropic Messages replies, and their streams."""

from collections.abc import Collection

from runbrake.core.types import Usage
from runbrake.formats.content import parts_of
from runbrake.formats.documents import Growing, Json, as_count, as_index, as_object, as_objects, as_text, loads_object
from runbrake.formats.framing import sse
from runbrake.formats.reply import Reply, tier_in
from runbrake.formats.splicer import Splicer, StreamRules

_INPUT_FIELDS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


def is_call(block: Json) -> bool:
    return block.get("type") == "tool_use"


def _read_usage(usage: Json) -> Usage | None:
    if usage.get("input_tokens") is None and usage.get("output_tokens") is None:
        return None
    fresh, read, written = (as_count(usage.get(key)) for key in _INPUT_FIELDS)
    return Usage(
        fresh + read + written,
        as_count(usage.get("output_tokens")),
        read,
        written,
        cache_write_1h=as_count(as_object(usage.get("cache_creation")).get("ephemeral_1h_input_tokens")),
        searches=as_count(as_object(usage.get("server_tool_use")).get("web_search_requests")),
    )


def make_reply(message: Json) -> Reply:
    # A reply may hold an empty text block, and a request may not.
    blocks = [block for block in parts_of(message) if block.get("type") != "text" or as_text(block.get("text")).strip()]
    reason, usage = message.get("stop_reason"), as_object(message.get("usage"))
    apart = [
        each for each in as_objects(usage.get("iterations")) if each.get("type") in ("compaction", "advisor_message")
    ]
    return Reply(
        {"role": "assistant", "content": blocks},
        _read_usage(usage),
        final=reason in ("end_turn", "stop_sequence") and not any(map(is_call, blocks)),
        cut=reason == "max_tokens",
        tier=tier_in(usage.get),
        side_calls=[(as_text(each.get("model")), _read_usage(each) or Usage()) for each in apart],
    )


def _whole(block: Growing) -> Json:
    whole = block.whole()
    if arguments := whole.pop("partial_json", None):
        whole["input"] = loads_object(as_text(arguments)) or {}
    return whole


class AnthropicSplicer(Splicer):
    def __init__(self, rules: StreamRules) -> None:
        super().__init__(rules)
        self._blocks_sent = 0
        self._start_round()

    def _start_round(self) -> None:
        self._queue: list[tuple[sse.Event, Json]] = []
        self._message: Json = {}
        self._usage: Json = {}
        self._blocks: dict[int | None, Growing] = {}
        self._calls: list[int | None] = []
        self._shown_at: dict[int | None, int] = {}
        self._held = self._ended = False

    @property
    def holding(self) -> bool:
        return bool(self._queue)

    def feed(self, event: sse.Event) -> bytes:
        document = (loads_object(event.data) if event.data else None) or {}
        index = as_index(document.get("index"))
        match document.get("type"):
            case "content_block_delta" if index in self._blocks:
                for key, value in as_object(document.get("delta")).items():
                    if key == "citation":
                        self._blocks[index].add("citations", [value])
                    elif key != "type":
                        self._blocks[index].add(key, value)
            case "content_block_start":
                block = as_object(document.get("content_block"))
                self._blocks[index] = Growing(block)
                if is_call(block):
                    self._calls.append(index)
                    self._held = self._held or self.holds(as_text(block.get("name")))
            case "message_start":
                self._update(as_object(document.get("message")), as_object(document.get("message")))
            case "message_delta":
                self._update(as_object(document.get("delta")), document)
                self._held = True
                self._ended = bool(self._message.get("stop_reason"))  # some servers send no `message_stop`
            case "message_stop":
                self._held = self._ended = True
            case "error":
                self.upstream_error = True
                return event.raw
        if self._held or self.holds_all:
            self._queue.append((event, document))
            return b""
        return self._render(event, document, (), closing=True)

    def _update(self, fields: Json, counted: Json) -> None:
        """Counts are totals so far: the last value of each field stands."""
        self._message |= fields
        self._usage |= {key: value for key, value in as_object(counted.get("usage")).items() if value is not None}

    def reply(self) -> Reply:
        blocks = [_whole(block) for block in self._blocks.values()]
        reply = make_reply(self._message | {"content": blocks, "usage": self._usage})
        reply.ended = self._ended
        return reply

    def deliver(self, refused: Collection[int]) -> bytes:
        return self._flush([self._calls[at] for at in refused], closing=True)

    def _withhold(self) -> bytes:
        return self._flush(self._calls, closing=False)

    def keep_alive(self) -> bytes:
        return sse.encode({"type": "ping"}, "ping")

    def error_event(self, document: Json) -> bytes:
        return sse.encode(document, "error")

    def _flush(self, dropped: Collection[int | None], closing: bool) -> bytes:
        queue, self._queue = self._queue, []
        return b"".join(self._render(event, document, dropped, closing) for event, document in queue)

    def _render(self, event: sse.Event, document: Json, dropped: Collection[int | None], closing: bool) -> bytes:
        kind = as_text(document.get("type"))
        if kind.startswith("content_block_"):
            index = as_index(document.get("index"))
            if index in dropped:
                return b""
            if index not in self._shown_at:
                self._shown_at[index] = self._blocks_sent
                self._blocks_sent += 1
            if (self.round or dropped) and self._shown_at[index] != index:
                return event.with_data(document | {"index": self._shown_at[index]})
        elif (kind == "message_start" and self.round and not self.holds_all) or (
            kind in ("message_delta", "message_stop") and not closing
        ):
            return b""
        elif kind == "message_delta" and (self.round or self._calls == dropped != []):
            if dropped and self._calls == dropped:
                document = document | {"delta": as_object(document.get("delta")) | {"stop_reason": "end_turn"}}
            # The client has the first round's `message_start`, so every input count is overwritten here.
            usage = {key: as_count(self._usage.get(key)) for key in _INPUT_FIELDS}
            usage["output_tokens"] = as_count(self._usage.get("output_tokens")) + self.earlier_output
            return event.with_data(document | {"usage": as_object(document.get("usage")) | usage})
        return event.raw
