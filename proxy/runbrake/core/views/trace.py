"""A trajectory as the steps and calls that a policy judges. It is part of an export, so add to these shapes only."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, field

from runbrake import money
from runbrake.core import events as ev
from runbrake.core.loops.sketches import CallSketch, ResultSketch
from runbrake.core.state import State
from runbrake.core.types import Usage


class TracedCall(Struct, omit_defaults=True):
    """A call that was asked for, and what came of it."""

    tool: str
    """This is empty for a reply with no call."""
    fingerprint: str
    arguments: str = ""
    refused: str = ""
    """The code of its refusal, if it was refused."""
    sketch: CallSketch | None = None
    result: ResultSketch | None = None
    exempt: bool = False
    """The loop rules passed over it: its tool is `repeatable`, or it ends the task."""


class Traced(Struct, omit_defaults=True):
    """A model call with the calls in its reply, or one call at a tool endpoint."""

    kind: Literal["step", "aside", "endpoint"]
    """An aside is a metered model call that is no step, such as a critic's."""
    at: float
    ended: float
    model: str = ""
    usage: Usage = Usage()
    cost: str = "0"
    agent: str = ""
    """The conversation, unless it is the first."""
    is_main: bool = False
    """A conversation other than the first has taken that one's place."""
    calls: list[TracedCall] = field(default_factory=list)
    answered: bool = False
    waited: float = 0
    """For how many seconds, in all, the trajectory had waited for people before this."""
    is_cost_fixed: bool = False
    """`cost` does not follow from the price of `model`: the upstream reported it, or another model answered."""
    is_usage_estimated: bool = False
    results: list[tuple[str, int]] | None = None
    """The tool and the size of each result that the step is the first to read. None if that was not recorded."""
    prefix_change: ev.PrefixChange = ""
    """This and the next are as in `StepAdmitted`."""
    asks_no_cache: bool = False


def of(records: Iterable[ev.Record]) -> list[Traced]:
    """Return the trace of a trajectory's log."""
    builder = Builder()
    for record in records:
        builder.read(record)
    return builder.trace()


class Builder:
    """Opens an entry when a model call or a tool request starts, and fills it in as later events come."""

    def __init__(self) -> None:
        self._entries: list[Traced] = []
        self._state = State()
        self._waited: float = 0
        self._unread_changes: dict[str, ev.PrefixChange] = {}
        """By conversation, a change of the prefix that only a failed step has had. It is the next step that pays."""
        self._by_step: dict[str, Traced] = {}
        self._by_grant: dict[str, tuple[Traced, TracedCall]] = {}
        self._main_conversations: set[str] = set()
        self._last_step = Traced("step", 0, 0)
        """The step that was settled last. A reply is judged after that, so the calls that follow are its own."""

    def read(self, record: ev.Record) -> None:
        if self._state.waits.pending:
            self._waited += max(0, record.at - self._state.newest_at)
        for event in record.events:
            self._state.apply(event, record.at)
            self._add(event, record.at)

    def trace(self) -> list[Traced]:
        # An aside that used no tokens, such as a step that failed, is nothing that a policy would judge.
        return [entry for entry in self._entries if entry.kind != "aside" or entry.usage.tokens]

    def _add(self, event: ev.Event, at: float) -> None:
        match event:
            case ev.ConversationJoined(role="main") if event.conversation:
                self._main_conversations.add(event.conversation)
            case ev.StepAdmitted():
                self._admit_step(event, at)
            case ev.StepSettled() if event.step in self._by_step:
                self._settle_step(event, at)
            case ev.CallGranted(recounted=False):
                self._add_attempt(event, at, grant=event.grant)
            case ev.CallRefused():
                self._add_attempt(event, at, refused=event.code)
            case ev.Replied():
                call = TracedCall("", event.fingerprint, sketch=event.sketch)
                self._add_call(self._last_step, call, event.agent, event.key)
            case ev.Answered():
                self._last_step.answered = True
            case ev.ResultsSeen():
                self._see_results(event)
            case ev.CallSettled() if event.grant in self._by_grant:
                self._settle_call(event, at)

    def _admit_step(self, event: ev.StepAdmitted, at: float) -> None:
        entry = Traced("step" if event.is_step else "aside", at, at, event.model, agent=event.conversation)
        entry.is_main = event.conversation in self._main_conversations
        entry.waited = self._waited
        if event.prefix:
            unread_change = self._unread_changes.pop(event.conversation, "")
            entry.results = list(event.results)
            entry.prefix_change = event.prefix_change or unread_change
            entry.asks_no_cache = event.asks_no_cache
        self._entries.append(entry)
        self._by_step[event.step] = entry

    def _settle_step(self, event: ev.StepSettled, at: float) -> None:
        entry = self._by_step[event.step]
        entry.ended = at
        entry.usage = event.usage
        entry.cost = money.text(event.cost)
        entry.is_cost_fixed = event.reported or event.model not in ("", entry.model)
        entry.is_usage_estimated = event.estimated
        if event.failed and entry.prefix_change:
            self._unread_changes[entry.agent] = entry.prefix_change
        if event.failed:
            entry.kind = "aside"
        if entry.kind == "step":
            self._last_step = entry

    def _add_attempt(
        self, event: ev.CallGranted | ev.CallRefused, at: float, grant: str = "", refused: str = ""
    ) -> None:
        entry = self._last_step
        if event.at_endpoint:
            entry = Traced("endpoint", at, at, waited=self._waited)
            self._entries.append(entry)
        call = TracedCall(event.tool, event.fingerprint, event.arguments, refused, event.sketch, exempt=event.exempt)
        self._add_call(entry, call, event.agent, grant)

    def _add_call(self, entry: Traced, call: TracedCall, agent: str, grant: str) -> None:
        entry.calls.append(call)
        entry.agent = agent
        self._by_grant[grant] = (entry, call)

    def _see_results(self, event: ev.ResultsSeen) -> None:
        for grant, sketch in (event.sketches or {}).items():
            if grant in self._by_grant:
                _, call = self._by_grant[grant]
                call.result = sketch

    def _settle_call(self, event: ev.CallSettled, at: float) -> None:
        entry, call = self._by_grant[event.grant]
        call.result = event.sketch
        if entry.kind == "endpoint":
            entry.ended = at
