"""Finds the turns that edits belong to. Agents compact and branch their history, and models repeat themselves."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from runbrake.core.events import Anchor, HistoryEdited
from runbrake.history.conversation import Conversation


def find(conversation: Conversation, wanted: set[tuple[str, str]], call_id: str = "") -> Iterator[tuple[int, Anchor]]:
    """A `call_id` that the turn must hold saves parsing the other messages."""
    search = re.compile(call_id.encode()).search if re.fullmatch(r"[\w-]+", call_id, re.ASCII) else None
    places = [at for at, raw in enumerate(conversation.raw) if not search or search(raw)]
    turns = {turn for turn, _ in wanted}
    found: Counter[tuple[str, str]] = Counter()
    for at in (at for at in places if conversation.role(at) == "assistant"):
        for turn in sorted(conversation.turn_digests(at) & turns):
            if (pair := (turn, conversation.previous_digest(at))) in wanted:
                yield at, Anchor(*pair, found[pair])
                found[pair] += 1


def locate(conversation: Conversation, edits: Mapping[Anchor, HistoryEdited]) -> dict[int, HistoryEdited]:
    """Where each edit belongs. Unless the agent has reshaped its history, that is where it was made."""

    def is_in_place(edit: HistoryEdited) -> bool:
        at, anchor = edit.position, edit.anchor
        return (
            at < len(conversation)
            and conversation.role(at) == "assistant"
            and anchor.turn in conversation.turn_digests(at)
            and anchor.previous == conversation.previous_digest(at)
        )

    if all(map(is_in_place, edits.values())):
        return {edit.position: edit for edit in edits.values()}
    pairs = {(anchor.turn, anchor.previous) for anchor in edits}
    found = {at: edits[anchor] for at, anchor in find(conversation, pairs) if anchor in edits}
    # Some agents end each request with a status message that they do not keep.
    placed = {edit.anchor for edit in found.values()}
    if named := {edit.name: edit for anchor, edit in edits.items() if edit.name and anchor not in placed}:
        names = {at: conversation.unique_name(conversation.wire.calls(conversation[at])) for at in conversation.turns()}
        times = Counter(names.values())
        found = {at: named[name] for at, name in names.items() if name in named and times[name] == 1} | found
    return found
