"""Finds the turns that recorded edits belong to.

A position alone will not do, since agents compact and branch their history. Nor will a turn's digest, since models
repeat themselves. So an anchor has three parts: the turn's digest, the digest of the message before it, and how often
that pair occurred earlier in the history.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from runbrake.core.events import Anchor, HistoryEdited
from runbrake.core.state.history import History
from runbrake.core.types import Call
from runbrake.history import digests
from runbrake.history.conversation import Conversation, are_unique


class Pair(NamedTuple):
    """An anchor without its count of occurrences."""

    turn: str
    previous: str


def pair_for_reply(conversation: Conversation, calls: list[Call], text: str) -> Pair:
    """Return the digests that the reply to this request will have, once it is a turn in the next."""
    return Pair(digests.of_reply(calls, text), digests.of_previous(conversation, len(conversation)))


def for_reply(conversation: Conversation, pair: Pair, calls: list[Call]) -> Anchor:
    """Return the anchor of the reply to this request, by counting the earlier turns that have its pair."""
    positions: Iterable[int] = range(len(conversation))
    if are_unique(calls) and re.fullmatch(r"[\w-]+", calls[0].id, re.ASCII):
        # An equal turn must hold this id, and JSON spells such an id as it is. So no other message need be parsed.
        call_id = calls[0].id.encode()
        positions = []
        if call_id in conversation.body.data:
            positions = [at for at, raw in enumerate(conversation.raw) if call_id in bytes(raw)]
    earlier = list(_find(conversation, {pair}, positions))
    return Anchor(pair.turn, pair.previous, occurrence=len(earlier))


def locate(conversation: Conversation, history: History) -> dict[int, HistoryEdited]:
    """Return the edits that belong in this request, by the positions of their turns."""
    edits: Collection[HistoryEdited] = history.edits.values()
    if len(edits) > len(conversation):
        # Most of them are of turns that the agent has dropped, or of other conversations.
        edits = _of_its_turns(conversation, history)
    elif all(_is_in_place(conversation, edit) for edit in edits):
        # Unless the agent has reshaped its history, each turn stands where it was delivered, and there is no search.
        return {edit.position: edit for edit in edits}

    pairs = {Pair(edit.anchor.turn, edit.anchor.previous) for edit in edits}
    found = _find(conversation, pairs, range(len(conversation)))
    by_anchor = {at: history.edits[anchor] for at, anchor in found if anchor in history.edits}

    # Some agents end each request with a status message that they do not keep. That breaks the next turn's anchor.
    placed = {edit.anchor for edit in by_anchor.values()}
    unplaced = [edit for edit in edits if edit.anchor not in placed]
    return _locate_by_name(conversation, unplaced) | by_anchor


def _of_its_turns(conversation: Conversation, history: History) -> list[HistoryEdited]:
    """Return the edits that have the digest of one of the request's turns. One that is found by name has that too."""
    keys = dict.fromkeys(each for at in conversation.turns() for each in digests.of_turn(conversation, at))
    return [edit for key in keys for edit in history.edits_of(key)]


def _is_in_place(conversation: Conversation, edit: HistoryEdited) -> bool:
    at = edit.position
    return (
        at < len(conversation)
        and conversation.is_turn(at)
        and edit.anchor.turn in digests.of_turn(conversation, at)
        and edit.anchor.previous == digests.of_previous(conversation, at)
    )


def _find(conversation: Conversation, wanted: set[Pair], positions: Iterable[int]) -> Iterator[tuple[int, Anchor]]:
    """Yield the position and the anchor of each turn that has one of the wanted pairs."""
    wanted_turns = {pair.turn for pair in wanted}
    occurrences: Counter[Pair] = Counter()
    for at in filter(conversation.is_turn, positions):
        for turn in digests.of_turn(conversation, at):
            if turn not in wanted_turns:
                continue
            pair = Pair(turn, digests.of_previous(conversation, at))
            if pair in wanted:
                yield at, Anchor(pair.turn, pair.previous, occurrences[pair])
                occurrences[pair] += 1


def _locate_by_name(conversation: Conversation, edits: list[HistoryEdited]) -> dict[int, HistoryEdited]:
    """Find turns by their unique call ids. A name that fits several turns is no evidence."""
    by_name = {edit.name: edit for edit in edits if edit.name}
    if not by_name:
        return {}
    # Turns with one name have one digest, so no other turn need be parsed.
    wanted_turns = {edit.anchor.turn for edit in by_name.values()}
    names = {}
    for at in conversation.turns():
        if not wanted_turns.isdisjoint(digests.of_turn(conversation, at)):
            names[at] = digests.unique_name(conversation, conversation.own_calls(at))
    times = Counter(names.values())
    return {at: by_name[name] for at, name in names.items() if name in by_name and times[name] == 1}
