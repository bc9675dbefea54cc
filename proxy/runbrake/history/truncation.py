"""Notices when an agent sends a turn back with fewer turns before it than it had."""

from runbrake.core.events import Truncated, TurnDelivered
from runbrake.core.state import State
from runbrake.core.transaction import Transaction
from runbrake.history.conversation import Conversation, turn_digest
from runbrake.history.lineage import Delivered


def _known_digest(conversation: Conversation, state: State, turn: int) -> str | None:
    return next((each for each in sorted(conversation.turn_digests(turn)) if each in state.history.turns), None)


def _depth(conversation: Conversation, state: State, turn: int) -> int:
    """The turns before this one. They are counted only if it is not where it was delivered."""
    places = state.history.turns.get(_known_digest(conversation, state, turn) or "", ())
    depths = [place.depth for place in places if place.position == turn]
    return depths[-1] if depths else sum(1 for _ in conversation.turns()) - 1


def note_request(transaction: Transaction, conversation: Conversation) -> int:
    """Returns how many turns are newly dropped."""
    state, turn = transaction.state, conversation.last_turn
    if turn is None or conversation.parent or not (name := _known_digest(conversation, state, turn)):
        return 0
    depth, depths = _depth(conversation, state, turn), [place.depth for place in state.history.turns[name]]
    if depth in depths or depth > depths[-1]:
        return 0
    transaction.add(Truncated(name, turn, depth, depths[-1] - depth))
    return depths[-1] - depth


def note_reply(transaction: Transaction, conversation: Conversation, reply: Delivered) -> None:
    if not conversation.parent:
        turn = conversation.last_turn
        depth = 0 if turn is None else _depth(conversation, transaction.state, turn) + 1
        transaction.add(TurnDelivered(turn_digest(reply.calls, reply.text), len(conversation), depth))
