"""Matches the results in a model request with the grants that they answer."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from runbrake.core.calls import call_key
from runbrake.core.events import CallGranted, GrantsReleased, ResultsSeen
from runbrake.core.loops.sketches import ResultSketch
from runbrake.core.transaction import Transaction
from runbrake.core.types import Call

MAX_RESENDS = 3


class Returned(Struct, frozen=True):
    """A call, and the result that the agent sent back for it."""

    call: Call
    """Where the provider keeps the history, only the call's id is known."""
    sketch: ResultSketch | None
    kept: str = ""
    """The result's text, where no later request will show it."""


def reconcile(transaction: Transaction, request: str, returned: Sequence[Returned], agent: str = "") -> None:
    """Record that the returned calls have run, so that their grants can no longer be claimed.

    If this very request was sent before, its reply is taken to be lost, with calls that never ran. That can be wrong,
    so it is believed only a few times, and put right if their results come after all.
    """
    waiting = transaction.state.calls.waiting()
    by_call_id: dict[str, list[CallGranted]] = {}
    for granted in waiting.values():
        by_call_id.setdefault(granted.call_id, []).append(granted)
    ran: dict[str, Returned] = {}
    for result in returned:
        call = result.call
        answers_a_reply = not (call.id or call.name)
        call_id = call_key(call.id)
        # A grant with no id may be any call's.
        candidates = by_call_id.get(call_id, [])
        if call_id:
            candidates = candidates + by_call_id.get("", [])
        grant = _grant_for(call, [each for each in candidates if each.grant in waiting], request, agent)
        released = transaction.state.calls.released.get(call_id + call.fingerprint)
        last_reply = transaction.state.loops.replies.get(agent)
        if grant and not (answers_a_reply and call.arguments):
            del waiting[grant]
            ran[grant] = result
        elif released:
            transaction.add(replace(released, grant=f"{released.grant}.ran", recounted=True))
        elif answers_a_reply and last_reply and (last_reply.fingerprint == call.fingerprint or not call.arguments):
            ran[last_reply.key] = replace(result, kept="")

    if ran:
        kept = {key: result.kept for key, result in ran.items() if result.kept}
        sketches = {key: result.sketch for key, result in ran.items() if result.sketch is not None}
        transaction.add(ResultsSeen(list(ran), kept or None, sketches or None))
    # Work that is handed back to an agent repeats that agent's first request, whose call has been carried out.
    has_claimed = transaction.state.conversations.has_claimed
    lost = [key for key, granted in waiting.items() if granted.request == request and not has_claimed(key)]
    if lost and transaction.state.calls.resends.get(request, 0) < MAX_RESENDS:
        transaction.add(GrantsReleased(lost, request))


def _grant_for(call: Call, candidates: Sequence[CallGranted], request: str, agent: str) -> str | None:
    # With a reused id, a lost call differs from the one that is answered here only in its arguments.
    for granted in candidates:
        if granted.fingerprint == call.fingerprint:
            return granted.grant
    for granted in candidates:
        if granted.request != request and granted.agent == agent:
            return granted.grant
    # A chained request has only the call's id, and after a handoff it is another conversation that brings the result.
    if call.id and not call.name:
        for granted in candidates:
            if granted.call_id and granted.request != request:
                return granted.grant
    return None
