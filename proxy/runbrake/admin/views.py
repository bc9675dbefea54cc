"""A trajectory's log as the API shows it."""

from typing import Any

import msgspec

from runbrake import log, money
from runbrake.core import events as ev
from runbrake.core import report
from runbrake.core.state import State

_MONEY_FIELDS = ("cost", "correction", "too_dear")


def trajectory(trajectory_id: str, records: list[ev.Record]) -> dict[str, object]:
    state, events = State(), []
    for record in records:
        for event in record.events:
            state.apply(event, record.at)
            events.append({"at": log.timestamp(record.at)} | _event(event))
    return {
        "id": trajectory_id,
        "policy": state.policy,
        "labels": state.labels,
        "state": "stopped" if state.stop else "answered" if state.answered else "active",
        "outcome": state.outcome,
        **report.totals(state),
        "held": "0",
        "tools": {
            name: {"calls": use.calls, "refused": use.refused, "cost": money.text(use.cost)}
            for name, use in state.tools.items()
        },
        "events": events,
    }


def _event(event: ev.Event) -> dict[str, Any]:
    if isinstance(event, ev.HistoryEdited):  # whole turns are stored to restore them, not to be read
        return {
            "type": "history_edited",
            "position": event.position,
            "hidden_messages": len(event.hidden),
            "observations": len(event.observations or ()),
            "notices": len(event.notices or ()),
        }
    fields: dict[str, Any] = msgspec.to_builtins(event)
    return fields | {key: money.text(fields[key]) for key in _MONEY_FIELDS if key in fields}
