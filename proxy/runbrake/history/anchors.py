"""Finds the turns that recorded edits belong to.

A position alone will not do, since agents compact and branch their history. Nor will a turn's digest, since models
repeat themselves. So an anchor has three parts: the turn's digest, the digest of the message before it, and how often
that pair occurred earlier in the history.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from runbrake.core.events import Anchor, HistoryEdited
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
        holds_the_id = re.compile(calls[0].id.encode()).search
        positions = [at for at, raw in enumerate(conversation.raw) if holds_the_id(raw)]
    earlier = list(_find(conversation, {pair}, positions))
    return Anchor(pair.turn, pair.previous, occurrence=len(earlier))


def locate(conversation: Conversation, edits: Mapping[Anchor, HistoryEdited]) -> dict[int, HistoryEdited]:
    """Return the edits that belong in this request, by the positions of their turns."""
    # Unless the agent has reshaped its history, each turn stands where it was delivered, and there is no search.
    if all(_is_in_place(conversation, edit) for edit in edits.values()):
        return {edit.position: edit for edit in edits.values()}

    pairs = {Pair(anchor.turn, anchor.previous) for anchor in edits}
    found = _find(conversation, pairs, range(len(conversation)))
    by_anchor = {at: edits[anchor] for at, anchor in found if anchor in edits}

    # Some agents end each request with a status message that they do not keep. That breaks the next turn's anchor.
    placed = {edit.anchor for edit in by_anchor.values()}
    unplaced = [edit for anchor, edit in edits.items() if anchor not in placed]
    return _locate_by_name(conversation, unplaced) | by_anchor


def _is_in_place(conversation: Conversation, edit: HistoryEdited) -> bool:
    at = edit.position
    return (
        at < len(conversation)
        and conversation.role(at) == "assistant"
        and edit.anchor.turn in digests.of_turn(conversation, at)
        and edit.anchor.previous == digests.of_previous(conversation, at)
    )


def _find(conversation: Conversation, wanted: set[Pair], positions: Iterable[int]) -> Iterator[tuple[int, Anchor]]:
    """Yield the position and the anchor of each turn that has one of the wanted pairs."""
    wanted_turns = {pair.turn for pair in wanted}
    occurrences: Counter[Pair] = Counter()
    for at in positions:
        if conversation.role(at) != "assistant":
            continue
        for turn in sorted(digests.of_turn(conversation, at) & wanted_turns):
            pair = Pair(turn, digests.of_previous(conversation, at))
            if pair in wanted:
                yield at, Anchor(pair.turn, pair.previous, occurrences[pair])
                occurrences[pair] += 1


def _locate_by_name(conversation: Conversation, edits: list[HistoryEdited]) -> dict[int, HistoryEdited]:
    """Find turns by their unique call ids. A name that fits several turns is no evidence."""
    by_name = {edit.name: edit for edit in edits if edit.name}
    if not by_name:
        return {}
    names = {}
    for at in conversation.turns():
        names[at] = digests.unique_name(conversation, conversation.wire.calls(conversation[at]))
    times = Counter(names.values())
    return {at: by_name[name] for at, name in names.items() if name in by_name and times[name] == 1}
