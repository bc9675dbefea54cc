"""`limits.duration`: the wall clock since a turn's first request. It binds every request, and cuts calls in flight."""

from runbrake.config.policy import Policy
from runbrake.core.events import StepAdmitted, Stopped
from runbrake.core.transaction import Transaction
from runbrake.core.types import Outcome


def seconds_left(transaction: Transaction, policy: Policy) -> float | None:
    if policy.limits.duration is None:
        return None
    return transaction.state.status.turn_started_at + policy.limits.duration - transaction.now


def check(transaction: Transaction, policy: Policy, early_by: float = 0) -> Stopped | None:
    """Return a stop if no more than `early_by` seconds are left."""
    limit = policy.limits.duration
    left = seconds_left(transaction, policy)
    if limit is None or left is None or left > early_by:
        return None
    used = round(max(transaction.now - transaction.state.status.turn_started_at, limit), 3)
    return Stopped(Outcome.TIME_LIMIT, limit, used, f"it has run for {used:g} s of {limit:g} s")


def check_step(transaction: Transaction, policy: Policy, step: StepAdmitted) -> Stopped | None:
    return check(transaction, policy)
