"""`on_limit: pause`: a run waits for a person in place of a stop, until the limit has room or the time is up."""

from typing import Protocol

from msgspec.structs import replace

from runbrake.config.policy import Policy
from runbrake.core import stops
from runbrake.core.ancestry import Ancestor
from runbrake.core.events import Denied, Paused, PauseLifted, Stopped
from runbrake.core.state.top_ups import raised
from runbrake.core.transaction import MustAsk, Transaction
from runbrake.core.types import LIMIT_BEHIND, Outcome, digest

_ID_LENGTH = 12


class Limits(Protocol):
    """A policy's limits, from the config or from the log."""

    @property
    def steps(self) -> int | None: ...
    @property
    def duration(self) -> float | None: ...
    @property
    def tokens(self) -> int | None: ...
    @property
    def cost(self) -> int | None: ...
    @property
    def tool_calls(self) -> int | None: ...


def new_id(transaction: Transaction, place: int = 0) -> str:
    """The time is part of an id, so that an old link decides nothing in a later run of the same name."""
    return digest(f"{transaction.now} {transaction.state.waits.count} {place}")[:_ID_LENGTH]


def standing(transaction: Transaction) -> MustAsk | None:
    """Return the wait that every new request of a paused run joins. A smaller one does not get past the limit."""
    pause = transaction.state.waits.pause
    if pause is None:
        return None
    return MustAsk((pause.pending,))


def pause_or_stop(transaction: Transaction, policy: Policy, stop: Stopped) -> MustAsk | Stopped:
    """Record a pause if the stop's limit is one that pauses, and otherwise the stop."""
    status = transaction.state.status
    # A stop at an ancestor's limit is not final, so it is this that keeps a denial from being asked about again.
    was_denied = status.stop is not None and stops.have_one_cause(status.stop, stop)
    if not stop.needs or status.final_stop or was_denied:
        return stops.stop(transaction, stop)
    waiting = standing(transaction)
    if waiting:
        return waiting

    stops.lift(transaction)
    ancestor = _ancestor_behind(transaction, stop)
    timeout = ancestor.pause if ancestor and ancestor.pause else policy.pause.timeout
    short_by = stop.needs - (_limit_behind(transaction, policy.limits, stop) or 0)
    if ancestor and stop.outcome is Outcome.TIME_LIMIT:
        # An ancestor's clock runs on, and what a person is told to add must be enough whenever they answer.
        short_by += timeout
    pause = Paused(new_id(transaction), transaction.now + timeout, stop, short_by)
    transaction.add(pause)
    return MustAsk((pause.pending,))


def bring_up_to_date(transaction: Transaction, limits: Limits | None) -> None:
    """Lift a pause whose limit now has room, and deny all that has waited for too long."""
    waits = transaction.state.waits
    if not waits.pending:
        return
    pause = waits.pause
    if pause and limits:
        limit = _limit_behind(transaction, limits, pause.stop)
        if limit is None or limit >= _needed_now(transaction, pause.stop):
            transaction.add(PauseLifted(pause.pending))
    for pending in list(waits.pending):
        # Denying a pause stops the run, which ends the other waits.
        still_open = transaction.state.waits.pending.get(pending)
        if still_open and still_open.event.until <= transaction.now:
            deny(transaction, Denied(pending, timed_out=True))


def deny(transaction: Transaction, denial: Denied) -> None:
    """Record a denial. If it is of a pause, the run gets the stop that the pause stood in for."""
    pause = transaction.state.waits.pause
    transaction.add(denial)
    if pause is None or pause.pending != denial.pending:
        return
    why = "nobody raised the limit in time"
    if not denial.timed_out:
        why = f"{denial.actor or 'a person'} would not raise the limit"
    if denial.note:
        why += f": {denial.note.rstrip('.')}"
    # Without `needs` it is a plain stop, which pauses no descendant that inherits it.
    stops.stop(transaction, replace(pause.stop, reason=f"{pause.stop.reason}; {why}", needs=0))


def _needed_now(transaction: Transaction, stop: Stopped) -> float:
    ancestor = _ancestor_behind(transaction, stop)
    if ancestor and stop.outcome is Outcome.TIME_LIMIT:
        return max(stop.needs, ancestor.clock.seconds(transaction.now) + 1)
    return stop.needs


def _ancestor_behind(transaction: Transaction, stop: Stopped) -> Ancestor | None:
    return next((each for each in transaction.ancestry.binding if each.id == stop.ancestor and each.pause), None)


def _limit_behind(transaction: Transaction, limits: Limits, stop: Stopped) -> float | None:
    """Return the present value of the limit that has caused a stop, or None if it no longer binds."""
    key = LIMIT_BEHIND[stop.outcome]
    if stop.ancestor:
        return getattr(_ancestor_behind(transaction, stop), key, None)
    limit: float | None = raised(getattr(limits, key), getattr(transaction.state.top_ups.added, key))
    return limit
