"""Bounds the edits of a trajectory. To forget one would change what the model has read, so the run ends instead."""

from runbrake.core import stops
from runbrake.core.events import Stopped
from runbrake.core.faults import Cause, Fault
from runbrake.core.state.history import MAX_EDITS, MAX_EDITS_ONCE_STOPPED
from runbrake.core.transaction import Transaction
from runbrake.core.types import Outcome


def check(transaction: Transaction) -> None:
    """Stop a trajectory that has too many edits. Raise a Fault, which stores nothing, if it gains many more."""
    used = transaction.state.history.most_edits
    if used <= MAX_EDITS:
        return
    reason = f"its history needs more than the {MAX_EDITS:,} edits that runbrake keeps; go on in a new trajectory"
    # A stopped run still brings new results, and a new turn or an operator may start it again.
    if used > MAX_EDITS_ONCE_STOPPED:
        raise Fault(Cause.UNENFORCEABLE, f"this trajectory cannot go on: {reason}")
    stops.stop(transaction, Stopped(Outcome.STEP_LIMIT, MAX_EDITS, used, reason))
