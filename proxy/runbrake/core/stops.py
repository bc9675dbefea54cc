"""Records that a trajectory is stopped, or that its stop has lifted."""

from runbrake.core.events import Lifted, StopDelivered, Stopped
from runbrake.core.transaction import Transaction
from runbrake.core.types import Outcome


def stop(transaction: Transaction, stopped: Stopped) -> Stopped:
    """Record a stop, and return the one that stands. That is the first, unless it is one that lifts by itself."""
    status = transaction.state.status
    if status.final_stop:
        return status.final_stop
    if not status.stop or not have_one_cause(status.stop, stopped):
        transaction.add(stopped)
    return stopped


def have_one_cause(first: Stopped, second: Stopped) -> bool:
    return _cause(first) == _cause(second)


def _cause(stopped: Stopped) -> tuple[object, ...]:
    return stopped.outcome, stopped.until, stopped.ancestor, stopped.ancestor_turn, stopped.guardrail


def kill(transaction: Transaction, note: str, actor: str = "") -> None:
    """Record an operator's stop. It replaces any other, since nothing but `resume` may lift it."""
    if transaction.state.status.is_killed:
        return
    reason = f"{actor or 'an operator'} stopped it"
    if note:
        reason += f": {note}"
    transaction.add(Stopped(Outcome.KILLED, 0, 0, reason))


def note_delivery(transaction: Transaction) -> None:
    """Record that the agent is being given the stop, unless it has been before."""
    state = transaction.state
    if state.status.final_stop and not state.conversations.stop_delivered_at:
        transaction.add(StopDelivered())


def lift(transaction: Transaction) -> None:
    """End a stop that lifts by itself, once a request has passed the rule behind it."""
    status = transaction.state.status
    if status.stop and not status.final_stop:
        transaction.add(Lifted())
