"""ConverseStream."""

import base64
from collections.abc import Collection

from runbrake.formats import strict
from runbrake.formats.bedrock import blocks
from runbrake.formats.bedrock.frames import FrameSplicer
from runbrake.formats.bedrock.replies import OUTPUT_COUNTS, checked_use, make_reply
from runbrake.formats.block_splicer import BlockSplicer, Queued
from runbrake.formats.documents import Json, as_index, as_object, as_objects, as_text, loads_object
from runbrake.formats.framing.eventstream import Frame
from runbrake.formats.reply import Reply, with_more_output
from runbrake.formats.splicer import Listener

_INDEX = "contentBlockIndex"
_PIECE_KEYS = {"contentBlockStart": "start", "contentBlockDelta": "delta", "contentBlockStop": ""}
"""For each event about a block, the field that has a piece of it."""
_CLOSING = ("messageStop", "metadata")


def _joined(pieces: list[Json], key: str) -> str:
    return "".join(as_text(piece.get(key)) for piece in pieces)


def _joined_base64(pieces: list[Json], key: str) -> str:
    """Each piece is encoded by itself, so padding may stand in the middle of their text."""
    try:
        return base64.b64encode(b"".join(base64.b64decode(as_text(piece.get(key))) for piece in pieces)).decode()
    except ValueError:
        return _joined(pieces, key)


def _report(piece: Json, listener: Listener) -> None:
    if "text" in piece:
        listener("text", as_text(piece["text"]))
    if "reasoningContent" in piece:
        listener("thinking", as_text(as_object(piece["reasoningContent"]).get("text")))
    if "toolUse" in piece:
        listener("arguments", as_text(as_object(piece["toolUse"]).get("input")))


class _Block:
    """The pieces that came under one index. They are put together only when the reply is asked for."""

    def __init__(self) -> None:
        self.pieces: list[Json] = []
        self.use: Json | None = None
        """The id, the name and the type, if this is the use of a tool."""

    @property
    def is_call(self) -> bool:
        return self.use is not None and not blocks.is_hosted(self.use)

    def whole(self) -> list[Json]:
        """Return the blocks that a whole reply would have. That is one, unless a model mixes kinds under an index."""
        return [*self._thinking(), *self._text(), *self._image(), *self._tool_use(), *self._hosted_result()]

    def _under(self, key: str) -> list[Json]:
        return as_objects([piece.get(key) for piece in self.pieces])

    def _thinking(self) -> list[Json]:
        # A signature ends a thought, and another may follow under the same index.
        thoughts: list[list[Json]] = [[]]
        for piece in self._under("reasoningContent"):
            if thoughts[-1] and thoughts[-1][-1].get("signature") and not piece.get("signature"):
                thoughts.append([])
            thoughts[-1].append(piece)

        found: list[Json] = []
        for pieces in thoughts:
            text = _joined(pieces, "text")
            signature = _joined(pieces, "signature")
            redacted = _joined_base64(pieces, "redactedContent")
            if signature:
                found.append({"reasoningText": {"text": text, "signature": signature}})
            elif text:
                found.append({"reasoningText": {"text": text}})
            if redacted:
                found.append({"redactedContent": redacted})
        return [{"reasoningContent": each} for each in found]

    def _text(self) -> list[Json]:
        text = {"text": _joined(self.pieces, "text")}
        citations = self._under("citation")
        if citations:
            return [{"citationsContent": {"content": [text], "citations": citations}}]
        return [text]

    def _image(self) -> list[Json]:
        pieces = self._under("image")
        data = _joined_base64([as_object(piece.get("source")) for piece in pieces], "bytes")
        if not data:
            return []
        return [{"image": {"format": _joined(pieces, "format"), "source": {"bytes": data}}}]

    def _tool_use(self) -> list[Json]:
        if self.use is None:
            return []
        arguments = loads_object(_joined(self._under("toolUse"), "input")) or {}
        return [{"toolUse": self.use | {"input": arguments}}]

    def _hosted_result(self) -> list[Json]:
        starts = self._under("toolResult")
        if not starts:
            return []
        content = [part for piece in self.pieces for part in as_objects(piece.get("toolResult"))]
        return [{"toolResult": starts[0] | {"content": content}}]


class ConverseSplicer(BlockSplicer[Frame], FrameSplicer):
    INDEX = _INDEX

    def _start_round(self) -> None:
        super()._start_round()
        self._closing: Json = {}
        self._blocks: list[_Block] = []
        self._open: dict[int | None, int] = {}
        """The position of each block that has not ended, by its index."""
        self._ended = False

    @property
    def _calls(self) -> list[int]:
        return [position for position, block in enumerate(self._blocks) if block.is_call]

    # Reading

    def _take(self, frame: Frame) -> bytes:
        if self.strict and frame.data:
            frame, document = strict.read_frame(frame)
            self._check(frame.label.name, document)
        else:
            document = loads_object(frame.data) or {}

        name = frame.label.name
        block = None
        if name in _PIECE_KEYS:
            block = self._add_piece(name, document)
        elif name in _CLOSING:
            self._closing |= document
            self._held = True
            # The usage comes after this event. A reply whose stream breaks between them is whole all the same.
            self._ended |= name == "messageStop"

        return self._queue_or_pass(Queued(frame, document, block))

    def _check(self, name: str, document: Json) -> None:
        """Raise a Fault if a client could find a call in this event that `_add_piece` would miss."""
        for key in ("start", "delta"):
            if key not in document:
                continue
            use = checked_use(strict.object_at(document, key))
            if use and key != _PIECE_KEYS.get(name):
                raise strict.stray_call()
            if not isinstance(use.get("input"), str | None):
                raise strict.unreadable("a piece of a call's input that is not text")
            if use and key == "delta":
                self._check_continuation(use, as_index(document.get(_INDEX)))

    def _check_continuation(self, piece: Json, index: int | None) -> None:
        position = self._open.get(index)
        use = None if position is None else self._blocks[position].use
        if use is None:
            # Some clients ignore indexes, and would add this to another call's input.
            if not piece.get("name"):
                raise strict.stray_call()
        elif use.get("name") and piece.get("name") not in (None, "", use["name"]):
            raise strict.unreadable("a call whose name changes")

    def _add_piece(self, name: str, document: Json) -> int:
        """Add an event to its block, and return the block's position. Text has no event that starts its block."""
        index = as_index(document.get(_INDEX))
        piece = as_object(document.get(_PIECE_KEYS[name]))
        use = piece.get("toolUse")
        position = self._open.get(index)
        # A call is always a block of its own, so that it can be taken out.
        starts_a_use = isinstance(use, dict) and (position is None or self._blocks[position].use is None)
        if position is None or starts_a_use or name == "contentBlockStart":
            position = self._open[index] = len(self._blocks)
            self._blocks.append(_Block())

        block = self._blocks[position]
        block.pieces.append(piece)
        if self.listener:
            _report(piece, self.listener)
        if isinstance(use, dict):
            self._add_use(block, use)
        if name == "contentBlockStop":
            del self._open[index]
        return position

    def _add_use(self, block: _Block, piece: Json) -> None:
        if block.use is not None:
            # Some models name a call only in a later piece. Its type is settled by the first.
            late = {key: piece[key] for key in ("toolUseId", "name") if piece.get(key) and not block.use.get(key)}
            block.use |= late
            return
        block.use = {key: value for key, value in piece.items() if key != "input"}
        if block.is_call and not self._held:
            name = as_text(piece.get("name"))
            self._held = not name or self.must_hold(name)

    def _reply(self) -> Reply:
        reply = make_reply([whole for block in self._blocks for whole in block.whole()], self._closing)
        reply.ended = self._ended
        return reply

    # Writing

    def _render_message_event(self, event: Frame, document: Json, dropped: Collection[int], delivers: bool) -> bytes:
        name = event.label.name
        if name == "messageStart" and self._has_opened:
            return b""
        if name in _CLOSING and not delivers:
            return b""
        if name == "messageStop" and self._loses_every_call(dropped):
            return event.with_data(document | {"stopReason": "end_turn"})
        if name == "metadata" and self.earlier_output:
            return event.with_data(with_more_output(document, "usage", OUTPUT_COUNTS, self.earlier_output))
        return event.raw
