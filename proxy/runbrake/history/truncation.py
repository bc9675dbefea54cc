"""Notices when an agent has dropped early turns from its history.

A turn's depth is the number of turns before it. That is recorded when the turn is delivered, so a turn that comes back
with a smaller depth shows that some are gone.
"""

from runbrake.core.events import Truncated, TurnDelivered
from runbrake.core.state import State
from runbrake.core.transaction import Transaction
from runbrake.history import digests
from runbrake.history.conversation import Conversation
from runbrake.history.lineage import Delivered


def note_request(transaction: Transaction, conversation: Conversation, conversation_id: str) -> int:
    """Record a truncation if the request shows a new one, and return how many turns it dropped."""
    state = transaction.state
    turn = conversation.last_turn
    if turn is None or conversation.parent:
        return 0
    known_as = _known_digest(conversation, state, turn)
    if not known_as:
        return 0

    # Equal turns may have been delivered at several depths, and this one may be any of them.
    depth = _depth(conversation, state, turn, known_as)
    expected = [place.depth for place in state.history.turns[known_as]]
    dropped = expected[-1] - depth
    if depth in expected or dropped < 0:
        return 0
    transaction.add(Truncated(known_as, turn, depth, dropped, conversation_id))
    return dropped


def note_reply(transaction: Transaction, conversation: Conversation, reply: Delivered, conversation_id: str) -> None:
    """Record where the reply should stand in the next request. A chained request does not show that."""
    if conversation.parent:
        return
    depth = 0
    turn = conversation.last_turn
    if turn is not None:
        state = transaction.state
        depth = _depth(conversation, state, turn, _known_digest(conversation, state, turn)) + 1
    transaction.add(TurnDelivered(digests.of_reply(reply.calls, reply.text), len(conversation), depth, conversation_id))


def _known_digest(conversation: Conversation, state: State, turn: int) -> str:
    """Return the digest under which the turn was delivered, or an empty string if that is not on record."""
    for candidate in digests.of_turn(conversation, turn):
        if candidate in state.history.turns:
            return candidate
    return ""


def _depth(conversation: Conversation, state: State, last_turn: int, known_as: str) -> int:
    """Return how many turns precede the request's last one."""
    # Counting parses the whole history, so the record is trusted if the turn stands where it was delivered.
    places = state.history.turns.get(known_as, ())
    for place in reversed(places):
        if place.position == last_turn:
            return place.depth
    return len(list(conversation.turns())) - 1
