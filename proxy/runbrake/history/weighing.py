"""Decides what a request's evidence comes to. A wrong join stops a healthy run, so in doubt there is none."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from runbrake.config.schema import Trajectories
from runbrake.core.events import JoinedBy
from runbrake.core.state import State
from runbrake.core.types import Outcome
from runbrake.history import claims, placing
from runbrake.history.evidence import Leads
from runbrake.history.profile import Profile

MAX_CANDIDATES = 64
"""The most trajectories whose states are read for one request."""
WINDOW_AFTER_A_KILL = 10
NOTICED_RESTART_SECONDS = 30
"""With no `restart_window`, a restart that comes this soon after a stop is reported."""
RETRY_SECONDS = 10
"""A first request that failed may be tried again for this long, on any model, and stay in its trajectory."""


class Finding(NamedTuple):
    trajectory: str = ""
    joined_by: JoinedBy = "first"
    is_lost: bool = False
    """The request belongs to some run, and cannot be joined to it."""
    restarts: str = ""
    """The stopped trajectory that a `restart_window` would have joined it to."""


def candidates(leads: Leads) -> list[str]:
    """Return the trajectories whose states `weigh` needs."""
    # Beside an argument of one run alone, those that many runs share can add nothing.
    by_argument = sorted(leads.arguments.values(), key=len)
    by_argument = [trajectories for trajectories in by_argument if len(trajectories) == 1] or by_argument
    found = [each for trajectories in by_argument for each in trajectories]
    found += leads.restarts
    if not _sole(leads.call_ids + leads.quotes):
        found += leads.handoffs + leads.retries
    return list(dict.fromkeys(found))[:MAX_CANDIDATES]


def weigh(
    leads: Leads, states: Mapping[str, State], profile: Profile, is_resent: bool, settings: Trajectories, now: float
) -> Finding:
    """Return what follows from the leads. `states` has those of the `candidates`."""
    by_argument = _by_open_arguments(leads, states, profile, is_resent)
    strong: dict[JoinedBy, list[set[str]]] = {"call_id": leads.call_ids, "quote": leads.quotes, "argument": by_argument}
    pieces = [piece for found in strong.values() for piece in found]
    if len(_sole(pieces)) > 1:
        return Finding(is_lost=True)
    for joined_by, found in strong.items():
        for trajectory in _sole(found):
            return Finding(trajectory, joined_by)

    def can_take_over(state: State) -> bool:
        return bool(claims.free(state, profile, claims.on_handoffs(state, profile), is_resent))

    def known(trajectories: list[str]) -> list[str]:
        return [each for each in trajectories if each in states]

    handoffs = [each for each in known(leads.handoffs) if can_take_over(states[each])]
    if len(handoffs) == 1:
        return Finding(handoffs[0], "handoff")
    restarts = [each for each in known(leads.restarts) if _is_in_window(states[each], settings.restart_window, now)]
    if len(restarts) == 1:
        return Finding(restarts[0], "restart")
    # A trajectory that has not begun has nothing to get wrong, so any of several will do.
    for each in known(leads.retries):
        if placing.has_not_begun(states[each]) and now <= states[each].last_at + RETRY_SECONDS:
            return Finding(each, "retry")

    if settings.restart_window is None and not restarts:
        for each in known(leads.restarts):
            if _is_in_window(states[each], NOTICED_RESTART_SECONDS, now):
                return Finding(is_lost=True, restarts=each)
    # A task in a model's own words comes from some run, even if its call is claimed or has had its result.
    was_delegated = any(not argument.is_common for argument in leads.arguments)
    return Finding(is_lost=any([*pieces, was_delegated, handoffs, restarts]))


def _by_open_arguments(leads: Leads, states: Mapping[str, State], profile: Profile, is_resent: bool) -> list[set[str]]:
    """Return, for each argument in the task, the trajectories in which the request could claim it."""
    wanted = {argument.digest for argument in leads.arguments}
    found = defaultdict(set)
    for trajectory, state in states.items():
        for claim in claims.free(state, profile, claims.on_arguments(state, profile), is_resent):
            for argument in claim.arguments:
                found[argument.digest].add(trajectory)
    return [trajectories for digest, trajectories in found.items() if digest in wanted]


def _sole(pieces: list[set[str]]) -> set[str]:
    """Return the trajectories that some piece of evidence fits alone. A piece that fits several is no evidence."""
    return {trajectory for piece in pieces if len(piece) == 1 for trajectory in piece}


def _is_in_window(state: State, window: float | None, now: float) -> bool:
    stop = state.status.final_stop
    delivered_at = state.conversations.stop_delivered_at
    if not stop or not delivered_at:
        return False
    if stop.outcome is Outcome.KILLED:
        window = max(window or 0, WINDOW_AFTER_A_KILL)
    return window is not None and now <= delivered_at + window
