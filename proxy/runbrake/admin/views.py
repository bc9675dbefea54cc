"""Trajectories and budgets as the API shows them."""

from typing import Any

import msgspec

from runbrake import log, money
from runbrake.config.policy import Budget
from runbrake.core import events as ev
from runbrake.core import report
from runbrake.core.budgets import Level, Slot
from runbrake.core.state import State

_MONEY_FIELDS = ("cost", "hold_cost", "correction", "too_dear", "kept")


def trajectory(trajectory_id: str, records: list[ev.Record], now: float) -> dict[str, object]:
    state, events = State(), []
    for record in records:
        for event in record.events:
            state.apply(event, record.at)
            events.append({"at": log.timestamp(record.at), "revision": record.revision} | _event(event))
    state = state.overall()
    spent, held = state.spent_and_held(now)
    return {
        "id": trajectory_id,
        "policy": state.policy,
        "labels": state.labels,
        "state": "stopped" if state.stop else "answered" if state.answered else "active",
        "outcome": state.outcome,
        "success": state.grades[-1] if state.grades else None,
        **report.totals(state),
        "cost": money.text(spent),
        "held": money.text(held),
        "tools": {
            name: {"calls": use.calls, "refused": use.refused, "cost": money.text(use.cost)}
            for name, use in state.tools.items()
        },
        "events": events,
    }


def budget(rule: Budget, slot: Slot, level: Level) -> dict[str, object]:
    return {
        "name": slot.budget,
        "by": slot.by,
        "per": slot.per,
        "ends": log.timestamp(slot.ends),
        "limit": money.text(rule.cost),
        "used": money.text(level.used),
        "held": money.text(level.held),
        "remaining": money.text(max(0, rule.cost - level.used)),
        "warning": rule.is_near(level.used),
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
    if isinstance(event, ev.Chained | ev.Inserted | ev.Witnessed):
        return {"type": event.__struct_config__.tag}
    fields: dict[str, Any] = msgspec.to_builtins(event)
    for key in ("marks", "sketch", "sketches"):
        fields.pop(key, None)
    if "budgets" in fields:
        fields["budgets"] = [Slot.from_key(key).budget for key in fields["budgets"]]
    return fields | {key: money.text(fields[key]) for key in _MONEY_FIELDS if key in fields}
