"""The history that the model sees only ever grows.

The agent knows nothing of hidden turns, observations and notices, but providers sign and cache the prefix. So each
edit is recorded when its turn is delivered, and made again, the same and in the same place, in every later request.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from runbrake.core.calls import Verdict
from runbrake.core.draft import Draft
from runbrake.core.events import Anchor, Announced, HistoryEdited
from runbrake.core.state import State
from runbrake.wire.base import Format, text_of
from runbrake.wire.conversation import Conversation, turn_digest
from runbrake.wire.documents import Json, Raw, dumps, loads


class Round(NamedTuple):
    """A turn as the model wrote it, and the verdict on each of its calls."""

    turn: Json
    verdicts: Sequence[Verdict]

    @property
    def observations(self) -> dict[int, str]:
        return {at: verdict.observation for at, verdict in enumerate(self.verdicts) if verdict.code}

    @property
    def notices(self) -> dict[int, str]:
        return {at: verdict.notice for at, verdict in enumerate(self.verdicts) if verdict.notice}

    @property
    def all_refused(self) -> bool:
        return bool(self.verdicts) and all(verdict.code for verdict in self.verdicts)


def hidden_messages(wire: Format, withheld: Sequence[Round]) -> list[Json]:
    """Each withheld turn, followed by its observations."""
    messages = []
    for number, each in enumerate(withheld):
        calls = [_with_id(call, f"{number}_{at}") for at, call in enumerate(wire.calls_in(each.turn))]
        results = [wire.observation(calls[at]["id"], text) for at, text in each.observations.items()]
        messages += [wire.with_calls(each.turn, calls), *wire.with_results([], results)]
    return messages


def _with_id(call: Json, suffix: str) -> Json:
    return call if call.get("id") and isinstance(call["id"], str) else call | {"id": f"runbrake_{suffix}"}


def record(
    conversation: Conversation, state: State, withheld: Sequence[Round], last: Round, streamed: bool
) -> HistoryEdited | None:
    """The edit for a turn that is about to be delivered. An empty one clears an earlier edit at the same anchor."""
    wire = conversation.wire
    rewritten = bool(withheld or last.observations)
    if not (rewritten or last.notices or state.edits):
        return None
    shown = [*withheld, last] if streamed else [last]
    calls = [call for at, call in enumerate(wire.calls(last.turn)) if at not in last.observations]
    pair = (
        turn_digest(calls, "".join(text_of(each.turn) for each in shown)),
        conversation.previous_digest(len(conversation)),
    )
    if not (rewritten or last.notices or any((anchor.turn, anchor.previous) == pair for anchor in state.edits)):
        return None
    occurrence = sum(1 for _ in _anchors(conversation, {pair}))
    return HistoryEdited(
        Anchor(*pair, occurrence),
        position=len(conversation),
        hidden=tuple(dumps(message).decode() for message in hidden_messages(wire, withheld)),
        turn=dumps(last.turn).decode() if rewritten else "",
        observations=last.observations or None,
        notices=last.notices or None,
        name=conversation.unique_name(calls),
        thinking=any(wire.has_thinking(each.turn) for each in [*withheld, last]),
    )


def restore(conversation: Conversation, state: State, withheld: Sequence[Round] = ()) -> list[Raw] | None:
    """The messages that the model must see, or None if they are the ones that the agent sent."""
    wire = conversation.wire
    replaced: dict[int, tuple[int, list[Json]]] = {
        at: _restore_turn(conversation, at, edit) for at, edit in _locate(conversation, state.edits).items()
    }
    prompt = conversation.prompt() if state.announcements else None
    if prompt is not None and (text := state.announcements.get(conversation.message_digest(prompt))):
        replaced[prompt] = 1, [wire.with_text(conversation[prompt], text)]
    if not replaced and not withheld:
        return None
    messages = list(conversation.raw)
    for at, (count, new) in sorted(replaced.items(), reverse=True):
        messages[at : at + count] = map(dumps, new)
    return messages + [dumps(message) for message in hidden_messages(wire, withheld)]


def announce(draft: Draft, conversation: Conversation, text: str) -> None:
    """Adds text to the first user message, unless a model has already seen or signed that message without it."""
    prompt = conversation.prompt()
    if prompt is None or (conversation.last_turn is not None and draft.state.steps):
        return
    signed = any(conversation.wire.has_thinking(conversation[at]) for at in conversation.turns())
    if not signed and (key := conversation.message_digest(prompt)) not in draft.state.announcements:
        draft.add(Announced(key, text))


def _anchors(conversation: Conversation, wanted: set[tuple[str, str]]) -> Iterator[tuple[int, Anchor]]:
    turns = {turn for turn, _ in wanted}
    found: Counter[tuple[str, str]] = Counter()
    for at in conversation.turns():
        for turn in sorted(conversation.turn_digests(at) & turns):
            if (pair := (turn, conversation.previous_digest(at))) in wanted:
                yield at, Anchor(*pair, found[pair])
                found[pair] += 1


def _locate(conversation: Conversation, edits: Mapping[Anchor, HistoryEdited]) -> dict[int, HistoryEdited]:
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
    found = {at: edits[anchor] for at, anchor in _anchors(conversation, pairs) if anchor in edits}
    # Some agents end each request with a status message that they do not keep.
    placed = {edit.anchor for edit in found.values()}
    if named := {edit.name: edit for anchor, edit in edits.items() if edit.name and anchor not in placed}:
        names = {at: conversation.unique_name(conversation.wire.calls(conversation[at])) for at in conversation.turns()}
        times = Counter(names.values())
        found = {at: named[name] for at, name in names.items() if name in named and times[name] == 1} | found
    return found


def _restore_turn(conversation: Conversation, at: int, edit: HistoryEdited) -> tuple[int, list[Json]]:
    """How many of the agent's messages to replace, from its turn onwards, and with what."""
    wire, visible = conversation.wire, conversation[at]
    observations, notices = edit.observations or {}, edit.notices or {}
    turn = loads(edit.turn) if edit.turn else visible

    # The agent's own copy of a delivered call stands: it may have filled in an id or changed the arguments.
    delivered = iter(wire.calls_in(visible))
    calls = [
        _with_id(call, str(place)) if place in observations else next(delivered, call)
        for place, call in enumerate(wire.calls_in(turn))
    ]
    if edit.turn:
        turn = wire.keep_cache_mark(visible, wire.with_calls(turn, calls))
    turns = [*map(loads, edit.hidden), turn]
    if edit.thinking and not wire.has_thinking(visible):
        turns = [wire.without_thinking(message) for message in turns]
    if edit.turn and turns[-1].get("content") == []:  # a reply may be empty, and a turn in a request may not
        turns[-1] = wire.with_text(turns[-1], "(no reply)")
    if not observations and not notices:
        return 1, turns

    answers, given, results = conversation.answers_to(at), conversation.results_of(at), []
    for place, call in enumerate(calls):
        call_id = wire.read_call(call).id
        if place in observations:
            results.append(wire.observation(call_id, observations[place]))
        elif own := next((result for result in given if not call_id or wire.result_id(result) == call_id), None):
            given.remove(own)
            results.append(wire.with_text(own, notices[place]) if place in notices else own)
    results += given
    return 1 + len(answers), turns + (wire.with_results(answers, results) if results else [])
