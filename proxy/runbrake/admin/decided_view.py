"""Shows what a trajectory once waited for, and how each wait ended, for a person who comes after the decision."""

from collections import deque
from typing import Any

from runbrake import log
from runbrake.admin import pending_view
from runbrake.core import events as ev
from runbrake.core.state import State
from runbrake.core.state.waits import MAX_ASKED, Pending


def of(records: list[ev.Record]) -> dict[str, object]:
    """List the latest waits that have ended, in the order of their ends."""
    state = State()
    decided: deque[dict[str, Any]] = deque(maxlen=MAX_ASKED)
    for record in records:
        for event in record.events:
            before = list(state.waits.pending.values())
            state.apply(event, record.at)
            ended = [each for each in before if each.event.pending not in state.waits.pending]
            decided.extend(_shown(each, event, record) for each in ended)
    return {"decided": list(decided)}


def _shown(wait: Pending, end: ev.Event, record: ev.Record) -> dict[str, Any]:
    asked = {"id": wait.event.pending, **pending_view.question(wait.event), "since": log.timestamp(wait.since)}
    blank = {"at": log.timestamp(record.at), "actor": "", "note": ""}
    return asked | {"ending": blank | _ending(end, record)}


def _ending(end: ev.Event, record: ev.Record) -> dict[str, object]:
    match end:
        case ev.Approved():
            return {"how": "approved", "actor": end.actor, "note": end.note}
        case ev.Denied(timed_out=True):
            return {"how": "timed_out"}
        case ev.Denied():
            return {"how": "denied", "actor": end.actor, "note": end.note}
        case ev.Stopped():
            return {"how": "stopped", "note": end.reason}
    # A grant that lifts a pause is stored together with the lifting. An ancestor's grant is in that one's log.
    for event in record.events:
        if isinstance(event, ev.LimitsGranted):
            granted = pending_view.amounts(event.amounts)
            return {"how": "granted", "actor": event.actor, "note": event.note, "granted": granted}
    return {"how": "lifted"}
