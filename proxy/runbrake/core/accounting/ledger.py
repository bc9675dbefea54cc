"""What each event adds to the shared budgets and to the daily ledger.

Postings are derived from the log, so any process that reads a log can post what a dead one did not.
"""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple, Self

from runbrake.core import events as ev
from runbrake.core.state import State
from runbrake.core.state.calls import Grant
from runbrake.core.types import stored_key

POSTED = (ev.StepSettled, ev.CallGranted, ev.CallSettled, ev.HoldCharged, ev.GrantsReleased)
"""No other event has postings."""


class Spend(NamedTuple):
    """What is added to a row of the ledger. A correction may be negative."""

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
    """One change to a row of the ledger, and to the shared budgets that are named."""

    id: str
    """This is unique within the trajectory. A store takes each id once, so it is safe to post again."""
    at: float
    account: Account
    spend: Spend
    budgets: tuple[str, ...]
    """The keys of the counters that are charged."""
    releases: str = ""
    """The key of the hold that it replaces."""


def day_of(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).date().isoformat()


def hold(event: ev.Event) -> tuple[str, int] | None:
    """Return the key and the amount of the hold that the event needs on the shared budgets, if it needs one."""
    if isinstance(event, ev.StepAdmitted) and event.budgets and event.hold_cost:
        return event.step, event.hold_cost
    if isinstance(event, ev.CallGranted) and event.budgets and event.cost and not event.recounted:
        return event.grant, event.cost
    return None


def postings(state: State, event: ev.Event, at: float) -> Iterator[Posting]:
    """Yield the postings of an event. `state` is the one before the event."""
    if isinstance(event, ev.StepSettled):
        yield from _for_step(state, event, at)
    elif isinstance(event, ev.CallGranted):
        # A call is charged when it is granted, unless its cost is only held until its tool reports the real one.
        if event.cost and not event.is_a_hold:
            yield from _for_call(state, event, at, _spend_of_call(event.cost, event.estimated))
    elif isinstance(event, ev.HoldCharged | ev.CallSettled):
        grant = state.calls.grants.get(event.grant)
        if grant:
            yield from _charge_hold(state, grant, at)
        if grant and isinstance(event, ev.CallSettled) and event.reported:
            yield from _correct(state, grant, at, event.correction)
    elif isinstance(event, ev.GrantsReleased):
        for key in event.grants:
            grant = state.calls.grants.get(key)
            if grant:
                yield from _charge_hold(state, grant, at)
                yield from _refund(state, grant, at)


def _for_step(state: State, event: ev.StepSettled, at: float) -> Iterator[Posting]:
    posting_id = event.step
    spend = _spend_of_step(event)
    payer = None
    if event.step in state.money.flights:
        payer = state.money.flights[event.step].event.payer
    lapsed = state.money.lapsed.get(event.step)
    if lapsed:
        payer = lapsed.admitted.payer
        # The hold was charged under the step's own id when its lease ran out, so this posts the difference.
        posting_id += ".late"
        spend = spend.plus(_spend_of_step(lapsed.charged), -1)

    # A step that spent nothing must still release its hold.
    if any(spend) or event.budgets:
        account = _account(state, payer)._replace(model=event.model)
        yield Posting(posting_id, at, account, spend, event.budgets, releases=event.step)


def _charge_hold(state: State, grant: Grant, at: float) -> Iterator[Posting]:
    """Charge a call whose cost is still only held, so that a correction or a refund has a charge to change."""
    if grant.held_until:
        yield from _for_call(state, grant.event, at, _spend_of_call(grant.cost, grant.estimated))


def _correct(state: State, grant: Grant, at: float, correction: int) -> Iterator[Posting]:
    """Replace what a call was charged with what its tool reported. A call that pauses may report once a round."""
    charged = _spend_of_call(grant.cost, grant.estimated)
    reported = _spend_of_call(grant.cost + correction, estimated=False)
    return _for_call(state, grant.event, at, reported.plus(charged, -1), id_suffix=f".{grant.rounds}")


def _refund(state: State, grant: Grant, at: float) -> Iterator[Posting]:
    charged = _spend_of_call(grant.cost, grant.estimated)
    return _for_call(state, grant.event, at, Spend().plus(charged, -1), id_suffix=".released")


def _for_call(state: State, call: ev.CallGranted, at: float, spend: Spend, id_suffix: str = "") -> Iterator[Posting]:
    if any(spend):
        account = _account(state, call.payer)._replace(tool=call.tool)
        yield Posting(call.grant + id_suffix, at, account, spend, call.budgets, releases=call.grant)


def _account(state: State, payer: ev.Payer | None) -> Account:
    if payer:
        return Account(payer.policy, payer.labels)
    return Account(state.status.policy or "", state.status.labels)


def _spend_of_step(event: ev.StepSettled) -> Spend:
    return Spend(
        event.cost,
        estimated=event.cost if event.estimated else 0,
        calls=1 if event.usage.tokens > 0 else 0,
        input=event.usage.input,
        output=event.usage.output,
    )


def _spend_of_call(cost: int, estimated: bool) -> Spend:
    """A tool is in the ledger only for the calls that cost something."""
    return Spend(cost, estimated=cost if estimated else 0, calls=1 if cost > 0 else 0)
