"""What each event adds to the shared budgets and to the daily ledger.

Postings are derived from the log, so any process that reads a log can post what a dead one did not.
"""

import json
import operator
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple, Self

from runbrake.config.budgets import Unit
from runbrake.core import events as ev
from runbrake.core.accounting.budgets import Slot
from runbrake.core.accounting.periods import period_end
from runbrake.core.state import State
from runbrake.core.state.grants import Grant
from runbrake.core.types import stored_key

POSTED = (ev.StepSettled, ev.CallGranted, ev.CallSettled, ev.HoldCharged, ev.GrantsReleased)
"""No other event has postings."""
UNPRICED_LABEL = "(unpriced)"
"""A call that was not fully priced has its reasons under this label of its account, with commas between. Older releases
would fail on a new field in an account or in a spend, but they add up such a row like any other."""
_COUNT = "#calls"
"""It ends the id of the hold and of the posting that count a call, apart from those for its cost."""


class Spend(NamedTuple):
    """What is added to a row of the ledger. A correction may be negative."""

    cost: int = 0
    estimated: int = 0
    """The part of `cost` that no upstream reported."""
    calls: int = 0
    input: int = 0
    output: int = 0

    def plus(self, other: "Spend", sign: int = 1) -> "Spend":
        return Spend._make(map(operator.add if sign > 0 else operator.sub, self, other))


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

    def key_for(self, user: str) -> str:
        """Return the key of one end user's share of this row."""
        return stored_key((*self, user))

    @classmethod
    def from_users_key(cls, key: str) -> tuple[Self, str]:
        *fields, user = json.loads(key)
        return cls(*fields), user


class Posting(NamedTuple):
    """One change to a row of the ledger, and to the shared budgets that are named."""

    id: str
    """This is unique within the trajectory. A store takes each id once, so it is safe to post again."""
    at: float
    account: Account
    spend: Spend
    budgets: tuple[str, ...]
    """The keys of the plain counters that are charged."""
    releases: str = ""
    """The key of the hold that it replaces."""
    quotas: tuple[Slot, ...] = ()
    calls: int = 0
    """The calls that it adds to its quotas. Such a posting has no spend."""
    user: str = ""
    keep: float = 0
    """The `trajectories.keep` that its log had at the time. The store remembers its id for at least so long."""

    @property
    def amount(self) -> int:
        """What it adds to each of its counters."""
        return self.calls or self.spend.cost

    @property
    def slots(self) -> list[Slot]:
        return [*map(Slot.from_key, self.budgets), *self.quotas]

    def change_to(self, slot: Slot, now: float) -> int:
        """Return what it adds to the level of the slot's counter, as that stands at `now`."""
        return sum(self.amount for own in self.slots if own.counter == slot.counter and own.ends > now)


class Need(NamedTuple):
    """An amount that must be held in some counters before an event is stored."""

    key: str
    amount: int
    counters: tuple[str, ...]


def day_of(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).date().isoformat()


def needs(event: ev.Event) -> Iterator[Need]:
    """Yield the holds that the event needs on the shared budgets."""
    if isinstance(event, ev.StepAdmitted):
        if event.hold_cost and (event.budgets or event.quotas):
            yield Need(event.step, event.hold_cost, event.budgets + event.quotas)
    elif isinstance(event, ev.CallGranted) and not event.recounted:
        of_money = event.budgets + _in_unit(event.quotas, "cost")
        if of_money and event.cost:
            yield Need(event.grant, event.cost, of_money)
        of_calls = _in_unit(event.quotas, "calls")
        if of_calls:
            yield Need(event.grant + _COUNT, 1, of_calls)


def postings(state: State, event: ev.Event, at: float) -> Iterator[Posting]:
    """Yield the postings of an event. `state` is the one before the event."""
    if isinstance(event, ev.StepSettled):
        yield from _for_step(state, event, at)
    elif isinstance(event, ev.CallGranted):
        # A call is charged when it is granted, unless its cost is only held until its tool reports the real one.
        if event.cost and not event.is_a_hold:
            yield from _for_call(state, event, at, _spend_of_call(event.cost, event.estimated))
        yield from _count(state, event, at, 1)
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
                yield from _count(state, grant.event, at, -1, id_suffix=".released")


def _for_step(state: State, event: ev.StepSettled, at: float) -> Iterator[Posting]:
    posting_id = event.step
    spend = _spend_of_step(event)
    # The quotas are read from the admission, since an older release may have written the settlement.
    admitted = ev.StepAdmitted(event.step, event.model)
    model = event.model
    if event.step in state.money.flights:
        admitted = state.money.flights[event.step].event
    lapsed = state.money.lapsed.get(event.step)
    if lapsed:
        admitted = lapsed.admitted
        # The hold was charged under the step's own id when its lease ran out, so this posts the difference.
        posting_id += ".late"
        model = lapsed.charged.model
        spend = spend.plus(_spend_of_step(lapsed.charged), -1)

    # A step that spent nothing must still release its hold.
    if any(spend) or event.budgets or admitted.quotas:
        account = _account(state, admitted.payer)._replace(model=model)
        if event.unpriced:
            account = account._replace(labels=account.labels | {UNPRICED_LABEL: ",".join(event.unpriced)})
        quotas = _slots(admitted.quotas, "cost", at, gives_back=spend.cost < 0)
        yield Posting(
            posting_id,
            at,
            account,
            spend,
            event.budgets,
            event.step,
            quotas,
            user=admitted.user,
            keep=state.status.keep,
        )


def _charge_hold(state: State, grant: Grant, at: float) -> Iterator[Posting]:
    """Charge a call whose cost is still only held, so that a correction or a refund has a charge to change."""
    if grant.held_until:
        yield from _for_call(state, grant.event, at, _spend_of_call(grant.cost, grant.estimated))


def _correct(state: State, grant: Grant, at: float, correction: int) -> Iterator[Posting]:
    """Replace what a call was charged with what its tool reported. A call that pauses may report once a round."""
    charged = _spend_of_call(grant.cost, grant.estimated)
    reported = _spend_of_call(grant.cost + correction, estimated=False)
    return _change(state, grant, at, reported.plus(charged, -1), id_suffix=f".{grant.rounds}")


def _refund(state: State, grant: Grant, at: float) -> Iterator[Posting]:
    charged = _spend_of_call(grant.cost, grant.estimated)
    return _change(state, grant, at, Spend().plus(charged, -1), id_suffix=".released")


def _change(state: State, grant: Grant, at: float, spend: Spend, id_suffix: str) -> Iterator[Posting]:
    """Change a call's charge. One that was only held has been charged at this very time."""
    gives_back = spend.cost < 0 and not grant.held_until
    return _for_call(state, grant.event, at, spend, id_suffix, gives_back)


def _for_call(
    state: State, call: ev.CallGranted, at: float, spend: Spend, id_suffix: str = "", gives_back: bool = False
) -> Iterator[Posting]:
    if any(spend):
        account = _account(state, call.payer)._replace(tool=call.tool)
        quotas = _slots(call.quotas, "cost", at, gives_back)
        yield Posting(
            call.grant + id_suffix,
            at,
            account,
            spend,
            call.budgets,
            call.grant,
            quotas,
            user=call.user,
            keep=state.status.keep,
        )


def _count(state: State, call: ev.CallGranted, at: float, count: int, id_suffix: str = "") -> Iterator[Posting]:
    quotas = _slots(call.quotas, "calls", at, gives_back=count < 0)
    if quotas:
        key = call.grant + _COUNT
        yield Posting(
            key + id_suffix, at, _account(state, call.payer), Spend(), (), key, quotas, count, keep=state.status.keep
        )


def _in_unit(keys: tuple[str, ...], unit: Unit) -> tuple[str, ...]:
    return tuple(key for key in keys if Slot.from_key(key).unit == unit)


def _slots(keys: tuple[str, ...], unit: Unit, at: float, gives_back: bool) -> tuple[Slot, ...]:
    """Return the slots that a posting at this time changes, given those of the admission.

    A sliding window counts a charge from when it is made, so that a long call cannot slip out of it. What is given back
    leaves the window with the admission, or it would outlast its charge and make room that is not there.
    """
    slots = []
    for slot in map(Slot.from_key, keys):
        if slot.unit != unit:
            continue
        ends = slot.ends
        if slot.window and not gives_back:
            ends = max(ends, period_end(slot.per, at))
        slots.append(slot._replace(ends=ends))
    return tuple(slots)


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
