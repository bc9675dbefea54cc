"""Matches the results in a model request with the grants that they answer."""

from collections.abc import Container, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from runbrake.core.calls import call_key
from runbrake.core.events import CallGranted, GrantsReleased, ResultsSeen
from runbrake.core.loops.sketches import ResultSketch
from runbrake.core.state.calls import Calls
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
    calls = transaction.state.calls
    ran: dict[str, Returned] = {}
    for result in returned:
        call = result.call
        answers_a_reply = not (call.id or call.name)
        call_id = call_key(call.id)
        grant = _grant_for(calls, call, ran, request, agent)
        released = transaction.state.calls.released.get(call_id + call.fingerprint)
        last_reply = transaction.state.loops.replies.get(agent)
        if grant and not (answers_a_reply and call.arguments):
            ran[grant] = result
        elif released:
            transaction.add(replace(released, grant=f"{released.grant}.ran", recounted=True))
        elif answers_a_reply and last_reply and (last_reply.fingerprint == call.fingerprint or not call.arguments):
            ran[last_reply.key] = replace(result, kept="")

    if ran:
        kept = {key: result.kept for key, result in ran.items() if result.kept}
        sketches = {key: result.sketch for key, result in ran.items() if result.sketch is not None}
        transaction.add(ResultsSeen(list(ran), kept or None, sketches or None))
    if calls.resends.get(request, 0) >= MAX_RESENDS:
        return
    of_the_request = [grant for grant in calls.candidates(("request", request)) if grant.event.request == request]
    waiting = [grant.event.grant for grant in of_the_request if grant.status == "waiting"]
    # Work that is handed back to an agent repeats that agent's first request, whose call has been carried out.
    lost = [key for key in waiting if key not in ran and not transaction.state.conversations.has_claimed(key)]
    if lost:
        transaction.add(GrantsReleased(lost, request))


def _grant_for(calls: Calls, call: Call, taken: Container[str], request: str, agent: str) -> str | None:
    # A grant with no id may be any call's.
    call_ids = list(dict.fromkeys([call_key(call.id), ""]))

    def waiting() -> Iterator[CallGranted]:
        for call_id in call_ids:
            for grant in calls.waiting_with_id(call_id):
                if grant.event.grant not in taken:
                    yield grant.event

    # With a reused id, a lost call differs from the one that is answered here only in its arguments.
    for call_id in call_ids:
        with_the_id = calls.waiting_with_id(call_id)
        for grant in min(with_the_id, calls.candidates(("fingerprint", call.fingerprint)), key=len):
            granted = grant.event
            is_the_call = granted.call_id == call_id and granted.fingerprint == call.fingerprint
            if is_the_call and grant.status == "waiting" and granted.grant not in taken:
                return granted.grant
    for granted in waiting():
        if granted.request != request and granted.agent == agent:
            return granted.grant
    # A chained request has only the call's id, and after a handoff it is another conversation that brings the result.
    if call.id and not call.name:
        for granted in waiting():
            if granted.call_id and granted.request != request:
                return granted.grant
    return None
