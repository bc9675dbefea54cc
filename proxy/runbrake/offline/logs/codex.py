"""Codex's rollouts. They have the items of the Responses API, and a line of usage marks where each model call ends."""

from dataclasses import dataclass, field
from typing import NamedTuple

from runbrake.bounded import BoundedMap
from runbrake.core.types import Usage, digest
from runbrake.formats.documents import Json, as_count, as_object, as_text, dumps
from runbrake.offline.logs import fields, messages
from runbrake.offline.logs.calls import LoggedCall
from runbrake.offline.logs.reader import SessionReader
from runbrake.offline.logs.spool import Spool

_LINES = ("session_meta", "response_item", "turn_context", "event_msg")
_MAX_THREADS = 100_000


class _Item(NamedTuple):
    message: Json
    at: float


class _Bill(NamedTuple):
    usage: Usage
    at: float
    total: object
    """The thread's running total, which tells one call from another with the same counts."""


class Codex(SessionReader):
    def __init__(self) -> None:
        super().__init__()
        self._thread: _Thread | None = None
        self._ancestors: set[str] = set()
        self._first_own_line = 0
        self._session_of = BoundedMap[str, str](_MAX_THREADS)

    @staticmethod
    def recognises(document: Json) -> bool:
        return document.get("type") in _LINES and isinstance(document.get("payload"), dict)

    def _add_line(self, line: Json) -> None:
        payload = as_object(line.get("payload"))
        if line.get("type") == "session_meta":
            self._start(payload)
            return
        # A sub-agent's file starts with a copy of its parent's history.
        if "ordinal" in line and as_count(line["ordinal"]) < self._first_own_line:
            return
        if not self._thread:
            self._thread = _Thread(self._calls, fields.name(self._file))
        self._thread.add(as_text(line.get("type")), payload, fields.seconds(line.get("timestamp")))

    def _start(self, meta: Json) -> None:
        thread = fields.name(meta.get("id") or self._file)
        if thread not in self._ancestors:
            self._end_file()
            spawned = as_object(as_object(as_object(meta.get("source")).get("subagent")).get("thread_spawn"))
            parent = fields.name(meta.get("parent_thread_id") or spawned.get("parent_thread_id"))
            session = thread
            if parent:
                session = fields.name(meta.get("session_id")) or self._session_of.get(parent, parent)
            self._session_of.put(thread, session)
            self._thread = _Thread(self._calls, session, agent=thread if parent else "")
            self._first_own_line = as_count(meta.get("subagent_history_start_ordinal"))
        # The history that a fork copies has the opening line of each thread that it came from.
        self._ancestors |= {thread, fields.name(meta.get("forked_from_id"))}

    def _end_file(self) -> None:
        if self._thread:
            self._thread.end()
        self._thread = None
        self._ancestors = set()
        self._first_own_line = 0


@dataclass
class _Thread:
    """Divides one conversation's items into model calls."""

    calls: Spool[LoggedCall]
    session: str
    agent: str = ""
    _model: str = ""
    _next: LoggedCall = field(default_factory=LoggedCall)
    """What is known so far of the call that has no reply yet."""
    _items: list[_Item] = field(default_factory=list)
    """The items from the first of a reply on, until its usage comes."""
    _early: _Bill | None = None
    """Usage that came before any reply. Early releases write it first, and a compaction may have no reply."""
    _last: tuple[LoggedCall, str] | None = None
    """The latest call and its identity. It is held back, since a later line may show that it was a compaction."""
    _total: object = None
    _has_records: bool = False

    def add(self, kind: str, payload: Json, at: float) -> None:
        if kind == "response_item":
            for message in messages.as_chat([payload]):
                self._add_item(_Item(message, at))
        elif kind == "turn_context":
            self._model = fields.name(payload.get("model")) or self._model
        elif kind == "token_usage_record":
            self._has_records = True
            self._model = fields.name(payload.get("model")) or self._model
            self._add_usage(payload.get("usage"), payload.get("thread_token_usage"), at)
        elif kind == "event_msg" and payload.get("type") == "token_count" and not self._has_records:
            info = as_object(payload.get("info"))
            self._add_usage(info.get("last_token_usage"), info.get("total_token_usage"), at)
        elif kind == "compacted":
            self._note_compaction(as_text(payload.get("message")))

    def end(self) -> None:
        self._settle()
        self._release()

    def _add_item(self, item: _Item) -> None:
        if item.message["role"] == "user" and self._items:
            self._settle()
        if self._items or messages.is_turn(item.message):
            self._items.append(item)
        else:
            self._add_input(item)

    def _add_input(self, item: _Item) -> None:
        self._next.news.append(item.message)
        self._next.at = item.at

    def _add_usage(self, counts: object, total: object, at: float) -> None:
        usage = _usage(fields.counts(counts))
        # The last count is written again whenever the rate limits change.
        is_a_repeat = total == self._total and (total is not None or not self._items)
        if not usage or is_a_repeat:
            return
        self._total = total
        bill = _Bill(usage, at, total)
        if self._items and not self._early:
            self._close(self._items, bill)
        else:
            self._settle()
            self._early = bill

    def _settle(self) -> None:
        """Close what is open, now that no more usage can come for it."""
        if self._early:
            self._close(self._items, self._early)
            self._early = None
            return
        # With no usage to go by, a reply ends where the model's items do.
        reply: list[_Item] = []
        for item in self._items:
            if reply and messages.is_turn(item.message) and not messages.is_turn(reply[-1].message):
                self._close(reply, None)
                reply = []
            reply.append(item)
        if reply:
            self._close(reply, None)

    def _close(self, items: list[_Item], bill: _Bill | None) -> None:
        """Make one call of a reply's items, among which the results of its calls may stand."""
        written = [item for item in items if messages.is_turn(item.message)]
        if written:
            call = self._next
            self._next = LoggedCall()
            call.reply = messages.as_one_turn([item.message for item in written])
            call.at = call.at or written[0].at
            call.ended = written[-1].at
        else:
            call = LoggedCall(at=bill.at if bill else 0, is_step=False)
        call.usage = bill.usage if bill else None
        call.model = self._model
        call.agent = self.agent
        call.is_main = not self.agent

        self._release()
        # A fork that does not say where its own lines start repeats its parent's calls, with their totals.
        identity = digest(dumps([call.reply, bill.total])) if bill and bill.total else ""
        self._last = (call, identity)
        self._items = []
        for item in items:
            if not messages.is_turn(item.message):
                self._add_input(item)

    def _note_compaction(self, summary: str) -> None:
        self._settle()
        self._next.has_new_history = True
        if not self._last:
            return
        call, _ = self._last
        text = as_text(as_object(call.reply).get("content")).strip()
        if text and call.is_final and summary.rstrip().endswith(text):
            call.is_step = False

    def _release(self) -> None:
        if self._last:
            self.calls.add(self.session, *self._last)
        self._last = None


def _usage(counts: Json) -> Usage | None:
    keys = (
        "input_tokens",
        "output_tokens",
        "cached_input_tokens",
        "cache_write_input_tokens",
        "reasoning_output_tokens",
    )
    return fields.usage(*(as_count(counts.get(key)) for key in keys))
