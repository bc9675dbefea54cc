"""Finds the trajectory in which a request with no id has been waiting for a person, when it is sent again.

A request that continues a turn is found by that turn. An opening request has only its own text, which another run may
have too. So it joins only if the first try is known to have left (`left:`), or if its SDK says that it is a retry
(`waiting:`), which also holds after the sidecar has died.
"""

from runbrake.core.state import State
from runbrake.relay.context import RequestContext
from runbrake.relay.identity import relating
from runbrake.relay.identity.clues import Clues

MAX_CANDIDATES = 8


async def offer(context: RequestContext, clues: Clues) -> None:
    """Leave the notes for a request that begins to wait."""
    kind = "again" if clues.lineage.continues() else "waiting"
    await _leave_a_note(context, f"{kind}:{clues.lineage.request}")


async def offer_after_leaving(context: RequestContext, clues: Clues) -> None:
    """Leave the note for a request that has waited, if it has ended without going on."""
    if _waits_in(context.state, clues) and not clues.lineage.continues():
        await _leave_a_note(context, f"left:{clues.lineage.request}")


async def _leave_a_note(context: RequestContext, key: str) -> None:
    if not context.is_identified:
        await context.services.journal.index.add([(key, context.trajectory)], context.config.trajectories.lifetime)


async def find(context: RequestContext, clues: Clues) -> str | None:
    """Return the trajectory in which an earlier try of this opening request has waited."""
    if not context.config.asks_people:
        return None
    kinds = ("left", "waiting") if clues.is_resent else ("left",)
    for kind in kinds:
        for _ in range(MAX_CANDIDATES):
            candidate = await context.services.journal.store.take_note(f"{kind}:{clues.lineage.request}")
            if candidate is None:
                break
            if _waits_in(await relating.state_of(context, candidate), clues):
                return candidate
    return None


def _waits_in(state: State, clues: Clues) -> bool:
    identity = clues.profile.conversation.identity()
    requests = [parked.request for parked in state.waits.parked.values()]
    requests += [flight.event.request for flight in state.money.flights.values() if flight.event.kept_for]
    return identity in requests
