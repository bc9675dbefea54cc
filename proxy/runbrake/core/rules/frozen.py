"""A freeze stops a trajectory by its own labels, by those of an ancestor, or by those of the request's sidecar."""

from runbrake.config.policy import Policy
from runbrake.core import freezes, guests, stops
from runbrake.core.events import Frozen, StepAdmitted
from runbrake.core.transaction import Transaction


def check(transaction: Transaction, policy: Policy | None = None) -> Frozen | None:
    """Without a policy, only the trajectory is looked at, and no request."""
    if not transaction.freezes:
        return None
    labels = [transaction.state.status.labels, *(ancestor.labels for ancestor in transaction.ancestry.ancestors)]
    if isinstance(policy, guests.GuestPolicy):
        labels.append(policy.labels)
    return freezes.stop_for(transaction.freezes, labels, transaction.now)


def lift_if_over(transaction: Transaction) -> None:
    """End a trajectory's stop once the freeze behind it has ended, or hand it on to another freeze that covers it."""
    stop = transaction.state.status.stop
    if not isinstance(stop, Frozen):
        return
    if any(freeze.id == stop.freeze and freeze.is_in_force(transaction.now) for freeze in transaction.freezes):
        return
    of_another = check(transaction)
    if of_another:
        transaction.add(of_another)
    else:
        stops.lift(transaction)


def bring_up_to_date(transaction: Transaction) -> None:
    """Record what the freezes mean for a trajectory that is making no request."""
    state = transaction.state
    # One that has gone idle under a freeze was ended by it, and keeps that outcome.
    if state.closed or not state.status.policy:
        return
    lift_if_over(transaction)
    stop = check(transaction)
    if stop and not transaction.state.outcome:
        transaction.add(stop)


def check_step(transaction: Transaction, policy: Policy, step: StepAdmitted) -> Frozen | None:
    return check(transaction, policy)
