"""A trajectory as the steps and calls that a policy judges. It is part of an export, so add to these shapes only."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, field

from runbrake import money
from runbrake.core import events as ev
from runbrake.core.loops.sketches import CallSketch, ResultSketch
from runbrake.core.types import Usage


class TracedCall(Struct, omit_defaults=True):
    tool: str
    """Empty for a reply with no call."""
    fingerprint: str
    arguments: str = ""
    refused: str = ""
    sketch: CallSketch | None = None
    result: ResultSketch | None = None


class Traced(Struct, omit_defaults=True):
    kind: Literal["step", "aside", "endpoint"]
    """An aside is a metered call that is no step, such as a critic's."""
    at: float
    ended: float
    model: str = ""
    usage: Usage = Usage()
    cost: str = "0"
    agent: str = ""
    calls: list[TracedCall] = field(default_factory=list)
    answered: bool = False


def of(records: Iterable[ev.Record]) -> list[Traced]:
    trace: list[Traced] = []
    admitted: dict[str, Traced] = {}
    calls: dict[str, tuple[Traced, TracedCall]] = {}
    last = Traced("step", 0, 0)
    for at, event in ((record.at, event) for record in records for event in record.events):
        match event:
            case ev.StepAdmitted():
                trace.append(entry := Traced("step" if event.is_step else "aside", at, at, event.model))
                admitted[event.step] = entry
            case ev.StepSettled() if event.step in admitted:
                entry = admitted[event.step]
                entry.ended, entry.usage, entry.cost = at, event.usage, money.text(event.cost)
                entry.kind = "aside" if event.failed else entry.kind
                last = entry if entry.kind == "step" else last
            case ev.CallGranted(recounted=False) | ev.CallRefused():
                if event.at_endpoint:
                    trace.append(entry := Traced("endpoint", at, at))
                entry = entry if event.at_endpoint else last
                code = event.code if isinstance(event, ev.CallRefused) else ""
                entry.calls.append(
                    call := TracedCall(event.tool, event.fingerprint, event.arguments, code, event.sketch)
                )
                entry.agent, calls[getattr(event, "grant", "")] = event.agent, (entry, call)
            case ev.Replied():
                last.calls.append(call := TracedCall("", event.fingerprint, sketch=event.sketch))
                last.agent, calls[event.key] = event.agent, (last, call)
            case ev.Answered():
                last.answered = True
            case ev.ResultsSeen():
                for key in calls.keys() & (event.sketches or {}):
                    calls[key][1].result = (event.sketches or {})[key]
            case ev.CallSettled() if event.grant in calls:
                entry, call = calls[event.grant]
                call.result, entry.ended = event.sketch, at if entry.kind == "endpoint" else entry.ended
    return [entry for entry in trace if entry.kind != "aside" or entry.usage.tokens]
