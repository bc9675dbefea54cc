"""Chat Completions replies, and their streams."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct
from msgspec.json import Decoder

from runbrake.core.types import Usage
from runbrake.formats.body import Body
from runbrake.formats.documents import (
    Growing,
    Json,
    as_count,
    as_index,
    as_object,
    as_objects,
    as_text,
    canonical,
    loads_object,
)
from runbrake.formats.framing import sse
from runbrake.formats.reply import Reply, tier_in, with_more_output
from runbrake.formats.splicer import Splicer, StreamRules

_REPLY_ONLY = ("annotations", "audio")
_NO_ANSWER = ("length", "content_filter", "function_call", "error")
"""Servers have many words for a reply that just ended, so it is the others that are listed."""
_TEXTS = ("content", "refusal", "reasoning", "reasoning_content")


def wants_usage(body: Body) -> bool:
    return bool(as_object(body.get("stream_options")).get("include_usage"))


def first_choice(document: Json) -> Json:
    return next(iter(as_objects(document.get("choices"))), {})


def read_usage(document: Json) -> Usage | None:
    usage = as_object(document.get("usage"))
    if usage.get("prompt_tokens") is None:
        return None
    read, written = as_object(usage.get("prompt_tokens_details")), as_object(usage.get("completion_tokens_details"))
    prompt = as_count(usage["prompt_tokens"])
    return Usage(
        prompt,
        # Some servers leave reasoning out of `completion_tokens`, and not out of the total.
        max(as_count(usage.get("completion_tokens")), as_count(usage.get("total_tokens")) - prompt),
        as_count(read.get("cached_tokens")),
        as_count(read.get("cache_write_tokens")),
        audio_input=as_count(read.get("audio_tokens")),
        audio_output=as_count(written.get("audio_tokens")),
        reasoning=as_count(written.get("reasoning_tokens")),
    )


def make_reply(message: Json, finish_reason: object, document: Json) -> Reply:
    kept = {key: value for key, value in message.items() if value not in (None, [], "") and key not in _REPLY_ONLY}
    turn = {"content": None if kept.get("tool_calls") else ""} | kept | {"role": "assistant"}
    final = finish_reason not in _NO_ANSWER and not kept.get("tool_calls")
    return Reply(turn, read_usage(document), final, cut=finish_reason == "length", tier=tier_in(document.get))


def with_output_added(document: Json, tokens: int) -> Json:
    return with_more_output(document, "usage", ("completion_tokens", "total_tokens"), tokens)


@dataclass
class _StreamedCall:
    index: int | None
    id: str
    kind: str = "function"
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    others: Json = field(default_factory=dict)

    def add(self, piece: Json) -> None:
        if piece.get("custom"):
            self.kind = "custom"
        name, arguments = _name_and_arguments(piece)
        self.id = self.id or as_text(piece.get("id"))
        self.name += name if name != self.name else ""
        if arguments:
            self.arguments.append(arguments)
        known = ("index", "id", "type", "function", "custom")
        self.others |= {key: value for key, value in piece.items() if key not in known and value is not None}

    def is_continued_by(self, piece: Json) -> bool:
        """Servers may give every call the same index or none, all calls one id, or each piece a new one."""
        name, arguments = _name_and_arguments(piece)
        if name and (given := as_text(piece.get("id"))) and self.id and given != self.id:
            return False
        starts_anew = name and self.name and (arguments or name != self.name)
        return not (starts_anew and self.arguments and self._has_whole_arguments())

    def _has_whole_arguments(self) -> bool:
        return self.arguments[-1].rstrip().endswith("}") and loads_object("".join(self.arguments)) is not None

    def whole(self) -> Json:
        target = {"name": self.name, "input" if self.kind == "custom" else "arguments": "".join(self.arguments)}
        return {"id": self.id, "type": self.kind, self.kind: target} | self.others


def _name_and_arguments(piece: Json) -> tuple[str, str]:
    target = as_object(piece.get("function") or piece.get("custom"))
    arguments = target.get("arguments", target.get("input"))
    return as_text(target.get("name")), canonical(arguments) if isinstance(arguments, dict) else as_text(arguments)


class _Chunk(NamedTuple):
    event: sse.Event
    document: Json | None = None
    owners: tuple[int, ...] = ()
    """For each piece of a call in the chunk, which call it belongs to."""


class _Words(Struct, forbid_unknown_fields=True):
    content: str


class _Choice(Struct):
    delta: _Words
    finish_reason: None = None


class _TextChunk(Struct):
    choices: tuple[_Choice]
    usage: None = None
    error: None = None


_decode_text = Decoder(_TextChunk).decode


def _plain_text(data: bytes) -> str:
    """Most of a stream is chunks that hold only some words."""
    try:
        return _decode_text(data).choices[0].delta.content
    except (ValueError, RecursionError):
        return ""


class ChatSplicer(Splicer):
    def __init__(self, rules: StreamRules, wants_usage: bool) -> None:
        super().__init__(rules)
        self._wants_usage = wants_usage
        self._id: object = None
        self._role_sent = False
        self._last_text = ""
        self._start_round()

    def _start_round(self) -> None:
        self._queue: list[_Chunk] = []
        self._message = Growing()
        self._calls: list[_StreamedCall] = []
        self._totals: Json = {}
        self._shown_at: dict[int, int] = {}
        self._finish_reason: object = None
        self._ended = self._held = False
        self._flows = False
        """Plain text may pass as it is, with no more than a look."""
        self._needs_gap = bool(self._last_text.strip()[-1:] and not self._last_text[-1].isspace())

    @property
    def holding(self) -> bool:
        return bool(self._queue)

    def feed(self, event: sse.Event) -> bytes:
        if self._flows and event.data and (text := _plain_text(event.data)):
            self._message.add("content", text)
            self._last_text = text
            return event.raw
        self._flows = False
        document = loads_object(event.data) if event.data else None
        if document is None:
            self._ended |= (event.data or b"").startswith(b"[DONE]")
            self._queue.append(_Chunk(event))
        elif document.get("error") or document.get("object") == "error":
            self.upstream_error = True
            return event.raw
        else:
            self._read(event, document)
        # A call's name is not known to be whole until its arguments start.
        if self._held or self.holds_all or self._ended or not all(call.arguments for call in self._calls):
            return b""
        self._flows = bool(self._id) and not self.round
        return self._flush((), closing=True)

    def _read(self, event: sse.Event, document: Json) -> None:
        self._id = self._id or document.get("id")
        self._totals |= {key: document[key] for key in ("usage", "service_tier") if document.get(key)}
        if document.get("usage") and not document.get("choices") and not self._wants_usage:
            return
        choice = first_choice(document)
        delta = as_object(choice.get("delta"))
        for key, value in delta.items():
            if key not in ("role", "tool_calls"):
                self._message.add(key, value, is_text=key in _TEXTS)
        owners = tuple(self._add_piece(piece) for piece in as_objects(delta.get("tool_calls")))
        if choice.get("finish_reason"):
            self._finish_reason, self._ended = choice["finish_reason"], True
        self._queue.append(_Chunk(event, document, owners))

    def _add_piece(self, piece: Json) -> int:
        index = as_index(piece.get("index"))
        at_index = [at for at, call in enumerate(self._calls) if index is None or call.index in (index, None)]
        same_id = [at for at in at_index if piece.get("id") and self._calls[at].id == piece["id"]]
        owner = (same_id or at_index or [-1])[-1]
        if owner < 0 or not self._calls[owner].is_continued_by(piece):
            owner = len(self._calls)
            self._calls.append(_StreamedCall(index, ""))
        call = self._calls[owner]
        call.add(piece)
        self._held = self._held or (bool(call.arguments) and (not call.name or self.holds(call.name)))
        return owner

    def reply(self) -> Reply:
        message = self._message.whole() | {"tool_calls": [call.whole() for call in self._calls]}
        reply = make_reply(message, self._finish_reason, self._totals)
        reply.ended = self._ended
        return reply

    def deliver(self, refused: Collection[int]) -> bytes:
        return self._flush(refused, closing=True)

    def _withhold(self) -> bytes:
        return self._flush(range(len(self._calls)), closing=False)

    def _index_for(self, call: int) -> int:
        """Indexes run on from those that the client has seen, which need not have started at 0."""
        return self._shown_at.setdefault(call, max(self._shown_at.values(), default=-1) + 1)

    def _flush(self, refused: Collection[int], closing: bool) -> bytes:
        queue, self._queue = self._queue, []
        return b"".join(self._render(chunk, refused, closing) for chunk in queue)

    def _render(self, chunk: _Chunk, refused: Collection[int], closing: bool) -> bytes:
        if chunk.document is None:
            return chunk.event.raw if closing else b""
        document = chunk.document
        choice = first_choice(document)
        delta = as_object(choice.get("delta"))
        if self.round and self._role_sent:
            delta.pop("role", None)
        self._role_sent |= bool(delta.get("role"))
        if text := as_text(delta.get("content")):
            delta["content"] = f"\n\n{text}" if self._needs_gap else text
            self._last_text, self._needs_gap = text, False
        if not self.round and not refused:
            self._shown_at |= {at: index for at in chunk.owners if (index := self._calls[at].index) is not None}
            return chunk.event.raw

        pieces = zip(as_objects(delta.pop("tool_calls", None)), chunk.owners, strict=True)
        if kept := [piece | {"index": self._index_for(at)} for piece, at in pieces if at not in refused]:
            delta["tool_calls"] = kept
        if not closing:
            document.pop("usage", None)
            choice["finish_reason"] = None
        elif choice.get("finish_reason") == "tool_calls" and len(refused) == len(self._calls):
            choice["finish_reason"] = "stop"
        if (chunk.owners or not closing) and not (
            any(delta.values()) or choice.get("finish_reason") or document.get("usage")
        ):
            return b""
        return chunk.event.with_data(with_output_added(document | {"id": self._id}, self.earlier_output))
