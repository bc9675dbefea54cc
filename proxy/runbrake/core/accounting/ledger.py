"""What each event means for the books: the shared budgets and the daily ledger.

The books are derived from the log, so any process that reads a log can post what a dead one did not.
"""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple, Self

from runbrake.core import events as ev
from runbrake.core.state import State
from runbrake.core.types import stored_key

POSTED = (ev.StepSettled, ev.CallGranted, ev.CallSettled, ev.HoldCharged, ev.GrantsReleased)
"""No other event has postings."""


class Spend(NamedTuple):
    cost: int = 0
    estimated: int = 0
    """The part of `cost` that no upstream reported."""
    calls: int = 0
    input: int = 0
    output: int = 0

    def plus(self, other: "Spend", sign: int = 1) -> "Spend":
        return Spend(*(mine + sign * theirs for mine, theirs in zip(self, other, strict=True)))


class Account(NamedTuple):
    """One row of a day's ledger. Its key is stored."""

    policy: str
    labels: dict[str, str]
    model: str = ""
    tool: str = ""

    @property
    def key(self) -> str:
        return stored_key(self)

    @classmethod
    def from_key(cls, key: str) -> Self:
        return cls(*json.loads(key))


class Posting(NamedTuple):
    id: str
    """Unique within its trajectory. The books take each id once."""
    at: float
    account: Account
    spend: Spend
    budgets: tuple[str, ...]
    releases: str = ""
    """The hold that it replaces."""


def day_of(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).date().isoformat()


def hold(event: ev.Event) -> tuple[str, int] | None:
    """The key and the amount of what the event needs from the shared budgets."""
    if isinstance(event, ev.StepAdmitted) and event.budgets and event.hold_cost:
        return event.step, event.hold_cost
    if isinstance(event, ev.CallGranted) and event.budgets and event.cost and not event.recounted:
        return event.grant, event.cost
    return None


def postings(state: State, event: ev.Event, at: float) -> Iterator[Posting]:
    """`state` is the one before the event."""
    policy = state.status.policy or ""

    def of_grant(granted: ev.CallGranted, suffix: str, spend: Spend) -> Iterator[Posting]:
        if any(spend):
            account = Account(policy, state.status.labels, tool=granted.tool)
            yield Posting(granted.grant + suffix, at, account, spend, granted.budgets, granted.grant)

    if isinstance(event, ev.StepSettled):
        key, spend = event.step, _of_step(event)
        if lapsed := state.money.lapsed.get(event.step):
            key, spend = f"{key}.late", spend.plus(_of_step(lapsed[1]), -1)
        if any(spend) or event.budgets:
            yield Posting(
                key, at, Account(policy, state.status.labels, model=event.model), spend, event.budgets, event.step
            )
    elif isinstance(event, ev.CallGranted) and event.cost and not event.is_a_hold:
        yield from of_grant(event, "", _of_call(event.cost, event.estimated))
    elif isinstance(event, ev.CallSettled | ev.HoldCharged | ev.GrantsReleased):
        keys = event.grants if isinstance(event, ev.GrantsReleased) else [event.grant]
        for grant in filter(None, map(state.calls.grants.get, keys)):
            charged = _of_call(grant.cost, grant.estimated)
            if grant.held_until:
                yield from of_grant(grant.event, "", charged)
            if isinstance(event, ev.GrantsReleased):
                yield from of_grant(grant.event, ".released", Spend().plus(charged, -1))
            elif isinstance(event, ev.CallSettled) and event.reported:
                change = _of_call(grant.cost + event.correction, False).plus(charged, -1)
                yield from of_grant(grant.event, f".{grant.rounds}", change)


def _of_step(event: ev.StepSettled) -> Spend:
    usage = event.usage
    return Spend(event.cost, event.cost * event.estimated, int(usage.tokens > 0), usage.input, usage.output)


def _of_call(cost: int, estimated: bool) -> Spend:
    """A tool is in the ledger for the calls that cost something."""
    return Spend(cost, cost * estimated, int(cost > 0))
