"""A trajectory's log as a story for people. The terminal and the dashboard both show these entries."""

from collections.abc import Iterator
from typing import NamedTuple

from runbrake import log, money
from runbrake.core import events as ev
from runbrake.core.loops.sketches import ResultSketch

MAX_ENTRIES = 5000
"""Of a longer story, the start and the end are told."""


class Entry(NamedTuple):
    kind: str
    title: str
    detail: str = ""
    cost: str | None = None
    """Of a model call."""


def of(records: list[ev.Record]) -> dict[str, object]:
    teller = _Teller()

    def dated(entry: Entry, at: float) -> dict[str, object]:
        return {
            "at": log.timestamp(at),
            "seconds": round(at - records[0].at, 3),
            "step": teller.steps,
            **entry._asdict(),
        }

    entries = [dated(entry, record.at) for record in records for entry in teller.tell(record)]
    entries += [dated(Entry("waiting", f"waiting for {model}"), at) for model, at in teller.in_flight.values()]
    if (extra := len(entries) - MAX_ENTRIES) > 0:
        middle = MAX_ENTRIES // 2
        entries[middle : middle + extra] = [entries[middle] | Entry("note", f"{extra} entries are left out")._asdict()]
    return {"timeline": entries}


class _Teller:
    def __init__(self) -> None:
        self.steps = 0
        self.in_flight: dict[str, tuple[str, float]] = {}
        """The model and the start of each call that is not settled."""
        self._revision = ""
        self._admitted: dict[str, ev.StepAdmitted] = {}
        self._tools: dict[str, str] = {}

    def tell(self, record: ev.Record) -> Iterator[Entry]:
        if self._revision and record.revision != self._revision:
            yield Entry("note", f"config revision {record.revision}")
        self._revision = record.revision
        for event in record.events:
            yield from self._of_steps(event, record.at)
            yield from self._of_calls(event)
            yield from _of_the_whole(event)

    def _of_steps(self, event: ev.Event, at: float) -> Iterator[Entry]:
        match event:
            case ev.StepAdmitted():
                self._admitted[event.step] = event
                self.in_flight[event.step] = event.model, at
                self.steps += event.is_step
            case ev.StepSettled() if admitted := self._admitted.get(event.step):
                self.in_flight.pop(event.step, None)
                role = admitted.purpose.replace("_", "-") or ("re-ask" if admitted.reask else "")
                name = f"step {self.steps}" if admitted.is_step else role or "side call"
                name += f" ({role})" if role and admitted.is_step else ""
                if event.failed:
                    self.steps -= admitted.is_step
                    yield Entry("error", f"{admitted.model} failed before any output")
                else:
                    usage, guess = event.usage, ", estimated" if event.estimated else ""
                    detail = f"{usage.input:,} tokens in, {usage.output:,} out, cost {money.text(event.cost)}{guess}"
                    yield Entry("step", f"{name}: {admitted.model}", detail, money.text(event.cost))
            case ev.Critiqued():
                title = {"pass": "passed the answer", "fail": "failed the answer", "error": "gave no verdict"}
                yield Entry("critique", f"the critic {title[event.verdict]}", " ".join(event.reasons))
            case ev.HistoryEdited() if event.hidden:
                yield Entry("hidden", f"{len(event.hidden)} messages are hidden from the agent, and kept for the model")
            case ev.Truncated():
                yield Entry("notice", f"the agent dropped {event.dropped} of its earlier turns")
            case ev.Amended() if event.cleanings:
                yield Entry("note", "a result was cleaned for the model")

    def _of_calls(self, event: ev.Event) -> Iterator[Entry]:
        match event:
            case ev.CallGranted():
                self._tools[event.grant] = event.tool
                yield Entry(
                    "call", event.tool + (f" (sub-agent {event.agent})" if event.agent else ""), event.arguments
                )
            case ev.CallRefused():
                detail = "\n".join(filter(None, (event.arguments, event.observation or event.evidence)))
                yield Entry("refusal", f"{event.tool} was refused: {event.code}", detail)
            case ev.CallSettled() if not event.paused:
                yield Entry(
                    "error" if event.failed else "result",
                    f"{event.tool} {'failed' if event.failed else 'answered'}",
                    event.result,
                )
            case ev.ResultsSeen():
                for key, sketch in (event.sketches or {}).items():
                    if key in self._tools and sketch.dead_end:
                        yield Entry("error" if sketch.error else "result", f"{self._tools[key]} {_returned(sketch)}")
            case ev.GrantsReleased() if not event.refused:
                yield Entry("note", f"a reply was lost, with {len(event.grants)} calls that never ran")
        if isinstance(event, ev.CallGranted | ev.Replied) and event.notice:
            yield Entry("notice", f"notice: {event.notice}", event.evidence)


def _returned(sketch: ResultSketch) -> str:
    return "failed" if sketch.failed else "returned what reads as an error" if sketch.error else "found nothing"


def _of_the_whole(event: ev.Event) -> Iterator[Entry]:
    match event:
        case ev.Opened():
            yield Entry("note", f"opened under policy {event.policy}")
        case ev.UserSpoke() if event.afresh:
            yield Entry("note", "a new turn: the limits start afresh")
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
            yield Entry("note", f"later judged {'a success' if event.success else 'a failure'}", event.note)
        case ev.Resumed():
            yield Entry("note", "an operator resumed it")
        case ev.Lifted():
            yield Entry("note", "the stop lifted")
        case ev.Closed():
            yield Entry("note", "closed as idle")
