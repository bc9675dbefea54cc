"""Responses streams."""

from collections.abc import Collection

from runbrake.formats.documents import Json, as_count, as_index, as_object, as_objects, as_text, loads_object
from runbrake.formats.framing import sse
from runbrake.formats.reply import Reply
from runbrake.formats.responses import items
from runbrake.formats.splicer import Splicer, StreamRules, with_details_inside

_OPENING = ("response.created", "response.queued", "response.in_progress")
_TERMINAL = ("response.completed", "response.incomplete")
_Key = int | str


class ResponsesSplicer(Splicer):
    def __init__(self, rules: StreamRules) -> None:
        super().__init__(rules)
        self._opening: Json = {}
        self._sequence = 0
        self._opened = self._skips_opening = False
        """The client has had `response.created`."""
        self._shown: list[Json] = []
        """Items that the client has from earlier rounds."""
        self._start_round()

    @property
    def is_named(self) -> bool:
        return self._opened or not self.holds_all

    def _start_round(self) -> None:
        self._opening = self._opening if self.is_named else {}
        self._queue: list[tuple[sse.Event, Json, _Key | None]] = []
        self._items: dict[_Key, Json] = {}
        self._unfinished: dict[_Key, list[str]] = {}
        self._shown_at: dict[_Key, int] = {}
        self._response: Json = {}
        self._held = False

    @property
    def holding(self) -> bool:
        return bool(self._queue)

    def _key(self, document: Json) -> _Key | None:
        """Which item an event is about. Some servers give no `output_index`."""
        if (index := as_index(document.get("output_index"))) is not None:
            return index
        item = as_object(document.get("item"))
        names = {as_text(each) for each in (document.get("item_id"), item.get("id"), item.get("call_id"))} - {""}
        known = (key for key, each in self._items.items() if names & {as_text(each.get(k)) for k in ("id", "call_id")})
        if document.get("type") == "response.output_item.added":
            return f"item {len(self._items)}"
        return next(known, next(reversed(self._items), None)) if names else None

    def feed(self, event: sse.Event) -> bytes:
        document = (loads_object(event.data) if event.data else None) or {}
        kind, key = document.get("type"), self._key(document)
        if kind in ("error", "response.failed"):
            self.upstream_error = True
            self._response = as_object(document.get("response")) | {"status": "failed"}
            return self._open() + self._render(event, document, None, (), closing=True)
        if kind in ("response.output_item.added", "response.output_item.done") and key is not None:
            item = self._items[key] = as_object(document.get("item"))
            self._unfinished[key] = []
            if items.is_call(item):
                name = items.read_call(item).name
                self._held = self._held or not name or self.holds(name)
        elif key in self._unfinished and isinstance(document.get("delta"), str):
            self._unfinished[key].append(document["delta"])
        elif kind in _OPENING:
            self._opening = self._opening or as_object(document.get("response"))
        elif kind in _TERMINAL:
            self._end(as_object(document.get("response")))
        if self._held or self.holds_all:
            self._queue.append((event, document, key))
            return b""
        return self._render(event, document, key, (), closing=True)

    def _end(self, response: Json) -> None:
        self._response, self._held = response or {"status": "completed"}, True
        # Clients also run a call that is only in the final list.
        streamed = [item.get("call_id") for item in self._items.values() if items.is_call(item)]
        for at, item in enumerate(as_objects(response.get("output"))):
            if not self._unfinished or (items.is_call(item) and item.get("call_id") not in streamed):
                self._items[f"final {at}"] = item

    def reply(self) -> Reply:
        ended = bool(self._response) and not self.upstream_error
        written = "" if ended else "".join(part for parts in self._unfinished.values() for part in parts)
        partial = [{"type": "message", "content": written}] if written else []
        reply = items.make_reply(self._response, [*self._items.values(), *partial])
        reply.ended = ended
        return reply

    def _calls(self) -> list[_Key]:
        return [key for key, item in self._items.items() if items.is_call(item)]

    def deliver(self, refused: Collection[int]) -> bytes:
        opening = self._open() if self.round else b""
        self._skips_opening = self._opened
        return opening + self._flush([key for at, key in enumerate(self._calls()) if at in refused], closing=True)

    def _withhold(self) -> bytes:
        passed = self._flush(self._calls(), closing=False)
        self._shown += [item for item in self._items.values() if not items.is_call(item)]
        return passed

    def _flush(self, dropped: Collection[_Key], closing: bool) -> bytes:
        queue, self._queue = self._queue, []
        return b"".join(self._render(*each, dropped, closing) for each in queue)

    def _render(
        self, event: sse.Event, document: Json, key: _Key | None, dropped: Collection[_Key], closing: bool
    ) -> bytes:
        kind = document.get("type")
        if (
            key in dropped
            or (kind in _OPENING and (self.round or self._skips_opening))
            or (not closing and (kind in _TERMINAL or not document))
        ):
            return b""
        self._opened |= kind in _OPENING
        changes: Json = {}
        if key is not None:
            changes["output_index"] = self._shown_at.setdefault(key, len(self._shown) + len(self._shown_at))
        if not document or kind in _OPENING or not (self.round or dropped):
            self._sequence = as_count(document.get("sequence_number")) or self._sequence
            return event.raw
        if "response" in document:
            output = self._shown + [item for each, item in self._items.items() if each not in dropped]
            rebuilt = items.with_output(as_object(document["response"]), output, self.earlier_output)
            changes["response"] = {**rebuilt, "id": self._opening.get("id")}
        self._sequence += 1
        return event.with_data(document | changes | {"sequence_number": self._sequence})

    def _lifecycle(self, kind: str, fields: Json) -> bytes:
        response = {**self._opening, "output": [], **fields}
        return sse.encode({"type": kind, "sequence_number": self._sequence, "response": response}, kind)

    def _open(self) -> bytes:
        """For a stream that is held whole, and must now say something."""
        if self._opened or not self._opening:
            return b""
        self._opened = True
        return self._lifecycle("response.created", {})

    def keep_alive(self) -> bytes:
        # A comment does not reset Codex's timer.
        return self._open() + self._lifecycle("response.in_progress", {}) if self._opening else super().keep_alive()

    def error_event(self, document: Json) -> bytes:
        """Codex stops at once only on the first of these, and the openai helpers show only the second."""
        document = with_details_inside(document)
        error = as_object(document.get("error"))
        code = "server_error" if error.get("type") == "server_error" else "invalid_prompt"
        first = self._lifecycle("response.failed", {"status": "failed", "error": error | {"code": code}})
        second = {"type": "error", "sequence_number": self._sequence + 1} | {
            key: error.get(key) for key in ("code", "message")
        }
        return (self._open() + first if self._opening else b"") + sse.encode(second | document, "error")
