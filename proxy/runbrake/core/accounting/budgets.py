"""Shared budgets: which counters a request spends from. Periods are calendar periods in UTC."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Self

from runbrake.config.policy import Budget
from runbrake.core.faults import Cause, Fault
from runbrake.core.types import stored_key

MAX_VALUE = 200
_LENGTHS = {"hour": timedelta(hours=1), "day": timedelta(days=1), "week": timedelta(weeks=1)}


class Level(NamedTuple):
    used: int = 0
    held: int = 0


class Slot(NamedTuple):
    """One budget, for one period and one set of `by` values. Its key is stored."""

    ends: int
    budget: str
    per: str
    by: dict[str, str]

    @property
    def key(self) -> str:
        return stored_key(self)

    @classmethod
    def from_key(cls, key: str) -> Self:
        return cls(*json.loads(key))

    @property
    def values(self) -> str:
        return ",".join(f"{name}={value}" for name, value in sorted(self.by.items()))


class Counter(NamedTuple):
    key: str
    limit: int
    shadow: bool = False


def period_end(per: str, now: float) -> int:
    start = datetime.fromtimestamp(now, UTC).replace(minute=0, second=0, microsecond=0)
    if per != "hour":
        start = start.replace(hour=0)
    if per == "month":
        return int((start.replace(day=28) + timedelta(days=4)).replace(day=1).timestamp())
    if per == "week":
        start -= timedelta(days=start.weekday())
    return int((start + _LENGTHS[per]).timestamp())


def counters(
    budgets: Mapping[str, Budget],
    policy: str,
    labels: Mapping[str, str],
    headers: Mapping[str, str],
    now: float,
    required: bool,
) -> list[Counter]:
    """With `required`, a request that lacks a `by` value is refused. Without, that budget is left out."""
    found = []
    for name, budget in budgets.items():
        if not budget.match.fits(labels, headers):
            continue
        values = {by: _value(by, policy, labels, headers) for by in budget.by}
        lacking = [by for by, value in values.items() if not (0 < len(value) <= MAX_VALUE and value.isprintable())]
        if lacking and required and budget.mode == "enforce":
            kind, _, key = lacking[0].partition(".")
            remedy = f"start runbrake with --label {key}=VALUE" if kind == "label" else f"send the header {key}"
            message = f"the shared budget {name!r} is split by {lacking[0]}, for which this request has no value"
            raise Fault(Cause.NO_BUDGET_VALUE, f"{message} of 1 to {MAX_VALUE} characters: {remedy}")
        if not lacking:
            slot = Slot(period_end(budget.per, now), name, budget.per, values)
            found.append(Counter(slot.key, budget.cost, budget.mode == "shadow"))
    return found


def _value(by: str, policy: str, labels: Mapping[str, str], headers: Mapping[str, str]) -> str:
    kind, _, key = by.partition(".")
    return policy if kind == "policy" else (labels if kind == "label" else headers).get(key, "")
