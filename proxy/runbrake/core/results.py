"""What a model request shows of earlier calls."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from runbrake.core.calls import call_key
from runbrake.core.events import GrantsReleased, ResultsSeen
from runbrake.core.loops.sketches import ResultSketch
from runbrake.core.transaction import Transaction
from runbrake.core.types import Call

MAX_RESENDS = 3


class Returned(NamedTuple):
    call: Call
    """Where the provider keeps the history, only its id is known."""
    sketch: ResultSketch | None
    kept: str = ""
    """The result's text, where no later request will show it."""


def reconcile(transaction: Transaction, request: str, returned: Sequence[Returned], agent: str = "") -> None:
    """The `returned` calls have run, and can no longer be claimed.

    If the request was sent before, its reply is taken to be lost, with calls that never ran. That can be wrong, so it
    is believed only a few times, and put right if their results come after all.
    """
    state = transaction.state
    waiting = {key: grant.event for key, grant in state.grants.items() if grant.status == "waiting"}
    ran: dict[str, Returned] = {}
    for result in returned:
        call, fingerprint = result.call, result.call.fingerprint
        is_a_reply = not (call.id or call.name)
        same_id = {key: each for key, each in waiting.items() if each.call_id in (call_key(call.id), "")}
        # With a reused id, a lost call differs from the one answered here only in its arguments.
        fitting = [key for key, each in same_id.items() if each.fingerprint == fingerprint]
        fitting += [key for key, each in same_id.items() if each.request != request and each.agent == agent]
        if fitting and not (is_a_reply and call.arguments):
            ran[waiting.pop(fitting[0]).grant] = result
        elif released := state.released.get(call_key(call.id) + fingerprint):
            transaction.add(replace(released, grant=f"{released.grant}.ran", recounted=True))
        elif (
            is_a_reply
            and (last := state.replies.get(agent))
            and (last.fingerprint == fingerprint or not call.arguments)
        ):
            ran[last.key] = result._replace(kept="")
    if ran:
        kept = {key: each.kept for key, each in ran.items() if each.kept}
        sketches = {key: each.sketch for key, each in ran.items() if each.sketch is not None}
        transaction.add(ResultsSeen(list(ran), kept or None, sketches or None))
    lost = [key for key, granted in waiting.items() if granted.request == request]
    if lost and state.resends.get(request, 0) < MAX_RESENDS:
        transaction.add(GrantsReleased(lost, request))
