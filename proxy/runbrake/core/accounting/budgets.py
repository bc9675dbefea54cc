"""Shared budgets: which counters a request spends from. Periods are calendar periods in UTC."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Self

from runbrake.config.policy import Budget
from runbrake.core.faults import Cause, Fault
from runbrake.core.types import stored_key

MAX_VALUE = 200
"""The bound on the length of a `by` value."""
_LENGTHS = {"hour": timedelta(hours=1), "day": timedelta(days=1), "week": timedelta(weeks=1)}


class Level(NamedTuple):
    """Where a counter stands: what is spent, and what calls in flight hold."""

    used: int = 0
    held: int = 0


class Slot(NamedTuple):
    """One budget, for one period and one set of `by` values. Its key is stored."""

    ends: int
    """When the period ends, in Unix time."""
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
        """Return the `by` values as people read them."""
        return ",".join(f"{name}={value}" for name, value in sorted(self.by.items()))


class Counter(NamedTuple):
    """A slot that a request spends from, by its key, with what the config says of its budget."""

    key: str
    limit: int
    shadow: bool = False


def period_end(per: str, now: float) -> int:
    """Return the end of the hour, day, week or month that `now` is in. A week starts on Monday."""
    start = datetime.fromtimestamp(now, UTC).replace(minute=0, second=0, microsecond=0)
    if per != "hour":
        start = start.replace(hour=0)
    if per == "month":
        # Four days after the 28th is in the next month, however long this one is.
        in_next_month = start.replace(day=28) + timedelta(days=4)
        return int(in_next_month.replace(day=1).timestamp())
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
    """Return the counter of each budget that matches a request.

    A budget for which the request lacks a `by` value is left out. With `required`, an enforced one raises a Fault.
    """
    found = []
    for name, budget in budgets.items():
        if not budget.match.fits(labels, headers):
            continue
        values = {by: _value(by, policy, labels, headers) for by in budget.by}
        lacking = [by for by, value in values.items() if not _is_usable(value)]
        if not lacking:
            slot = Slot(period_end(budget.per, now), name, budget.per, values)
            found.append(Counter(slot.key, budget.cost, shadow=budget.mode == "shadow"))
        elif required and budget.mode == "enforce":
            raise _no_value(name, lacking[0])
    return found


def _value(by: str, policy: str, labels: Mapping[str, str], headers: Mapping[str, str]) -> str:
    kind, _, key = by.partition(".")
    if kind == "policy":
        return policy
    if kind == "label":
        return labels.get(key, "")
    return headers.get(key, "")


def _is_usable(value: str) -> bool:
    return 0 < len(value) <= MAX_VALUE and value.isprintable()


def _no_value(budget: str, by: str) -> Fault:
    kind, _, key = by.partition(".")
    remedy = f"start runbrake with --label {key}=VALUE" if kind == "label" else f"send the header {key}"
    return Fault(
        Cause.NO_BUDGET_VALUE,
        f"the shared budget {budget!r} is split by {by}, for which this request has no value "
        f"of 1 to {MAX_VALUE} characters: {remedy}",
    )
