"""Puts the message of an Anthropic stream together from its events, and takes a whole one apart into events."""

from collections.abc import Iterator

from runbrake.core.loops.degenerate import Part
from runbrake.formats.anthropic.replies import is_call, make_reply
from runbrake.formats.documents import Growing, Json, as_index, as_object, as_objects, as_text, dumps, loads_object
from runbrake.formats.reply import Reply
from runbrake.formats.splicer import Listener

# These fields of a delta do not become fields of its block, and a request may not have them there.
_NOT_OF_THE_BLOCK = ("type", "name", "estimated_tokens")
_WRITTEN: dict[str, Part] = {"text": "text", "thinking": "thinking", "partial_json": "arguments"}


class StreamedMessage:
    """The message of one round. A block is known by its position, since some servers use an index twice."""

    def __init__(self, listener: Listener | None) -> None:
        self.fields: Json = {}
        self.usage: Json = {}
        self.blocks: list[Growing] = []
        self.calls: list[int] = []
        """The positions of the blocks that are calls."""
        self.ended = False
        self._listener = listener
        self._block_at: dict[int | None, int] = {}
        self._left_out: set[int] = set()

    def position_of(self, event: Json) -> int | None:
        """Return the position of the block that an event is about, if that has started."""
        return self._block_at.get(as_index(event.get("index")))

    def name_at(self, position: int) -> str:
        return as_text(self.blocks[position].whole().get("name"))

    def start_block(self, event: Json) -> Json:
        """Take in a `content_block_start`, and return its block."""
        block = as_object(event.get("content_block"))
        position = len(self.blocks)
        self.blocks.append(Growing(block))
        self._block_at[as_index(event.get("index"))] = position
        if is_call(block):
            self.calls.append(position)
        return block

    def add_delta(self, event: Json) -> None:
        position = self.position_of(event)
        if position is None:
            return
        block = self.blocks[position]
        for key, value in as_object(event.get("delta")).items():
            if key == "citation":
                block.add("citations", [value])
            elif key not in _NOT_OF_THE_BLOCK:
                block.add(key, value)
            if self._listener and key in _WRITTEN:
                self._listener(_WRITTEN[key], as_text(value))

    def leave_out(self, position: int) -> None:
        """Forget a block that the provider has cut off, and that is no part of the turn."""
        if position in self.calls:
            self.calls.remove(position)
        self._left_out.add(position)

    def update(self, fields: Json, usage: object) -> None:
        """Take in the message's own fields. Counts are totals so far, so the last value of each stands."""
        self.fields |= {key: value for key, value in fields.items() if value is not None}
        self.usage |= {key: value for key, value in as_object(usage).items() if value is not None}

    def close(self, event: Json) -> None:
        """Take in a `message_delta`. It may be the end, since some servers send no `message_stop`."""
        self.update(as_object(event.get("delta")), event.get("usage"))
        self.ended = bool(self.fields.get("stop_reason"))

    def reply(self) -> Reply:
        blocks = [_whole(block) for at, block in enumerate(self.blocks) if at not in self._left_out]
        reply = make_reply(self.fields | {"content": blocks, "usage": self.usage})
        reply.ended = self.ended
        return reply


def _whole(block: Growing) -> Json:
    whole = block.whole()
    arguments = whole.pop("partial_json", None)
    if arguments:
        whole["input"] = loads_object(as_text(arguments)) or {}
    return whole


def spread_out(start: Json) -> Iterator[Json]:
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
