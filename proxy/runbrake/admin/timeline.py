"""Turns a trajectory's log into a timeline for people. The terminal and the dashboard both show these entries."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from runbrake import log, money
from runbrake.admin import pending_view, relatives
from runbrake.core import events as ev
from runbrake.core.loops.sketches import ResultSketch
from runbrake.core.rules import shadow
from runbrake.core.types import Code
from runbrake.core.views import amounts, unpriced

MAX_ENTRIES = 5000
"""A longer timeline loses its middle."""
_VERDICTS = {"pass": "passed the answer", "fail": "failed the answer", "error": "gave no verdict"}


class Entry(NamedTuple):
    kind: str
    title: str
    detail: str = ""
    cost: str | None = None
    """Only the entry of a model call has a cost."""


def of(records: list[ev.Record]) -> dict[str, object]:
    describer = _Describer()

    def dated(entry: Entry, at: float) -> dict[str, object]:
        return {
            "at": log.timestamp(at),
            "seconds": round(at - records[0].at, 3),
            "step": describer.steps,
            **entry._asdict(),
        }

    entries = [dated(entry, record.at) for record in records for entry in describer.describe(record)]
    entries += [dated(Entry("waiting", f"waiting for {model}"), at) for model, at in describer.in_flight.values()]

    excess = len(entries) - MAX_ENTRIES
    if excess > 0:
        middle = MAX_ENTRIES // 2
        gap = entries[middle] | Entry("note", f"{excess} entries are left out")._asdict()
        entries[middle : middle + excess] = [gap]
    return {"timeline": entries}


class _Describer:
    """Describes records in their order, and remembers what later entries need of earlier ones."""

    def __init__(self) -> None:
        self.steps = 0
        self.in_flight: dict[str, tuple[str, float]] = {}
        """The model and the start of each call that is not settled."""
        self._revision = ""
        self._admitted: dict[str, ev.StepAdmitted] = {}
        self._tools: dict[str, str] = {}
        """The tool of each grant."""
        self._questions: dict[str, str] = defaultdict(lambda: "what was asked")
        """What each wait for a person was about."""
        self._conversations = {""}
        """Those that need no introduction. The first one has no id."""

    def describe(self, record: ev.Record) -> Iterator[Entry]:
        if self._revision and record.revision not in ("", self._revision):
            yield Entry("note", f"config revision {record.revision}")
        self._revision = record.revision or self._revision
        for event in record.events:
            yield from self._of_steps(event, record.at)
            yield from self._of_calls(event)
            yield from _of_the_trajectory(event)
            yield from self._of_people(event)

    def _of_steps(self, event: ev.Event, at: float) -> Iterator[Entry]:
        match event:
            case ev.ConversationJoined() if event.conversation not in self._conversations:
                self._conversations.add(event.conversation)
                title = f"conversation {event.conversation} ({event.role.replace('_', '-')}) joined"
                yield Entry("note", title, relatives.why_joined(event.joined_by))
            case ev.StepAdmitted():
                self._admitted[event.step] = event
                self.in_flight[event.step] = event.model, at
                if event.is_step:
                    self.steps += 1
            case ev.StepSettled() if event.step in self._admitted:
                yield self._settle(self._admitted[event.step], event)
            case ev.Critiqued():
                yield Entry("critique", f"the critic {_VERDICTS[event.verdict]}", " ".join(event.reasons))
            case ev.HistoryEdited() if event.hidden:
                yield Entry("hidden", f"{len(event.hidden)} messages are hidden from the agent, and kept for the model")
            case ev.BudgetLow():
                yield Entry("notice", f"notice: {Code.BUDGET_LOW}", event.evidence)
            case ev.Truncated():
                yield Entry("notice", f"the agent dropped {event.dropped} of its earlier turns")
            case ev.Amended() if event.cleanings:
                yield Entry("note", "a result was cleaned for the model")

    def _settle(self, admitted: ev.StepAdmitted, settled: ev.StepSettled) -> Entry:
        self.in_flight.pop(settled.step, None)
        if settled.failed:
            if admitted.is_step:
                self.steps -= 1
            return Entry("error", f"{admitted.model} failed before any output")

        cost = money.text(settled.cost)
        detail = f"{settled.usage.input:,} tokens in, {settled.usage.output:,} out, cost {cost}"
        if settled.estimated:
            detail += ", estimated"
        if settled.reported:
            detail += ", as the upstream reported"
        if settled.model not in ("", admitted.model):
            detail += f"; {settled.model} answered"
        for why in settled.unpriced:
            detail += f"; {unpriced.explain(why)}"
        title = f"{self._name_of(admitted)}: {admitted.model}"
        return Entry("step", _with_conversation(title, admitted.conversation), detail, cost)

    def _name_of(self, admitted: ev.StepAdmitted) -> str:
        role = admitted.purpose.replace("_", "-")
        if admitted.reask and not role:
            role = "re-ask"
        if not admitted.is_step:
            return role or "side call"
        if role:
            return f"step {self.steps} ({role})"
        return f"step {self.steps}"

    def _of_calls(self, event: ev.Event) -> Iterator[Entry]:
        match event:
            case ev.CallGranted():
                self._tools[event.grant] = event.tool
                yield Entry("call", _with_conversation(event.tool, event.agent), event.arguments)
            case ev.CallRefused():
                detail = "\n".join(filter(None, (event.arguments, event.observation or event.evidence)))
                yield Entry("refusal", f"{event.tool} was refused: {event.code}", detail)
            case ev.CallSettled() if not event.paused:
                if event.failed:
                    yield Entry("error", f"{event.tool} failed", event.result)
                else:
                    yield Entry("result", f"{event.tool} answered", event.result)
            case ev.ResultsSeen():
                for key, sketch in (event.sketches or {}).items():
                    if key in self._tools and sketch.dead_end:
                        yield _dead_end(self._tools[key], sketch)
            case ev.GrantsReleased() if not event.refused:
                yield Entry("note", f"a reply was lost, with {len(event.grants)} calls that never ran")
        if isinstance(event, ev.CallGranted | ev.Replied) and event.notice:
            yield Entry("notice", f"notice: {event.notice}", event.evidence)

    def _of_people(self, event: ev.Event) -> Iterator[Entry]:
        match event:
            case ev.Paused():
                self._questions[event.pending] = "a higher limit"
                yield Entry("pause", f"paused: {event.stop.outcome}", f"{event.stop.reason}.")
            case ev.ApprovalAsked():
                self._questions[event.pending] = f"the call of {event.tool}"
                yield Entry("pause", f"{event.tool} needs approval", event.arguments)
            case ev.LimitsGranted():
                added = amounts.in_words(pending_view.amounts(event.amounts))
                yield Entry("decision", f"{_who(event.actor)} granted more: {added}", event.note)
                if event.lifts_the_stop:
                    yield Entry("note", "the stop lifted")
            case ev.PauseLifted():
                yield Entry("note", "the wait ended")
            case ev.Denied(timed_out=True):
                yield Entry("decision", f"nobody decided in time, which denied {self._questions[event.pending]}")
            case ev.Approved() | ev.Denied():
                verb = "approved" if isinstance(event, ev.Approved) else "denied"
                yield Entry("decision", f"{_who(event.actor)} {verb} {self._questions[event.pending]}", event.note)


def _who(actor: str) -> str:
    return actor or "an operator"


def _with_conversation(title: str, conversation: str) -> str:
    if not conversation:
        return title
    return f"{title} (conversation {conversation})"


def _dead_end(tool: str, sketch: ResultSketch) -> Entry:
    kind = "error" if sketch.error else "result"
    if sketch.failed:
        return Entry(kind, f"{tool} failed")
    if sketch.error:
        return Entry(kind, f"{tool} returned what reads as an error")
    return Entry(kind, f"{tool} found nothing")


def _of_the_trajectory(event: ev.Event) -> Iterator[Entry]:
    match event:
        case ev.Opened():
            yield Entry("note", f"opened under policy {event.policy}")
        case ev.GuardrailsChanged():
            yield Entry("note", f"its guardrails: {', '.join(event.guardrails) or 'none'}")
        case ev.GuardrailTurnStarted():
            yield Entry("note", "a new turn: the guardrails with `scope: turn` start afresh")
        case ev.LimitsDiffer():
            labels = ", ".join(f"{key}={value}" for key, value in event.labels.items())
            yield Entry("note", "a sidecar with other labels applies other limits under this policy's name", labels)
        case ev.UserSpoke() if event.afresh:
            yield Entry("note", "a new turn: the limits start afresh")
        case ev.Shadowed() if event.code == shadow.NEEDS_APPROVAL:
            yield Entry("shadow", f"shadow mode would have asked a person about {event.tool}", event.evidence)
        case ev.Shadowed() if event.evidence.endswith(shadow.WOULD_PAUSE):
            yield Entry("shadow", f"shadow mode would have paused it: {event.code}", event.evidence)
        case ev.Shadowed():
            what = {"notice": "given a notice", "refuse": f"refused {event.tool or 'this'}", "stop": "stopped it"}
            yield Entry("shadow", f"shadow mode would have {what[event.action]}: {event.code}", event.evidence)
        case ev.Overshot():
            yield Entry("error", f"the {event.limit} ceiling was passed by {event.by}")
        case ev.Answered():
            yield Entry("answer", f"answered: {event.outcome}")
        case ev.Stopped():
            yield Entry("stop", f"stopped: {event.outcome}", " ".join((f"{event.reason}.", *event.reasons)))
        case ev.Graded():
            verdict = "a success" if event.success else "a failure"
            yield Entry("note", f"later judged {verdict}", event.note)
        case ev.Resumed():
            yield Entry("note", f"{_who(event.actor)} resumed it", event.note)
        case ev.Lifted():
            yield Entry("note", "the stop lifted")
        case ev.Closed():
            yield Entry("note", "closed as idle")
