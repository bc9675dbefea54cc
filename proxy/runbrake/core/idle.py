"""Closes a trajectory that has had no traffic for `trajectories.idle`."""

from runbrake.core import steps
from runbrake.core.events import Closed
from runbrake.core.state import State
from runbrake.core.transaction import Transaction

LONGEST_CALL = 3600
"""Seconds after which a model request is cut, and a tool call that nobody settled keeps no trajectory open."""


def _closes_at(state: State, idle: float) -> float:
    busy = any(grant.status == "running" for grant in state.grants.values())
    return state.last_at + (max(idle, LONGEST_CALL) if busy else idle)


def next_check(state: State, idle: float) -> float | None:
    """When a lease runs out, or the trajectory goes idle."""
    leases = [flight.until for flight in state.flights.values()]
    leases += [grant.held_until for grant in state.grants.values() if grant.held_until]
    return min(leases) if leases else None if state.closed or not state.last_at else _closes_at(state, idle)


def close(transaction: Transaction, idle: float) -> None:
    steps.charge_lapsed_holds(transaction)
    if transaction.may_lapse and (due := next_check(transaction.state, idle)) and transaction.now >= due:
        transaction.add(Closed())
