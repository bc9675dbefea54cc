"""Closes a trajectory that has had no traffic for `trajectories.idle`."""

from runbrake.core.events import Closed
from runbrake.core.state import Draft, State

LONGEST_CALL = 3600
"""Seconds after which a call that nobody settled no longer keeps its trajectory open."""


def _closes_at(state: State, idle: float) -> float:
    busy = state.flights or any(grant.status == "running" for grant in state.grants.values())
    return state.last_at + (max(idle, LONGEST_CALL) if busy else idle)


def next_check(state: State, idle: float) -> float | None:
    return None if state.closed else _closes_at(state, idle)


def close(draft: Draft, idle: float) -> None:
    if draft.state.policy and not draft.state.closed and draft.now >= _closes_at(draft.state, idle):
        draft.add(Closed())
