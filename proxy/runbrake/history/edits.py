"""The history that the model sees only ever grows.

The agent knows nothing of hidden turns, observations and notices, but providers sign and cache the prefix. So each
edit is recorded when its turn is delivered, and made again, the same and in the same place, in every later request.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from runbrake.core.calls import Verdict
from runbrake.core.events import Anchor, Announced, Chained, HistoryEdited
from runbrake.core.state import State
from runbrake.core.transaction import Transaction
from runbrake.core.types import Code, clean
from runbrake.formats.base import Format
from runbrake.formats.documents import Json, dumps, loads
from runbrake.history import amendments, anchors, scratchpad
from runbrake.history.compat import smolagents
from runbrake.history.conversation import Conversation, are_unique, take_result, turn_digest
from runbrake.history.lineage import Delivered
from runbrake.history.prompt import Prompt

Shown = Literal["all", "thinking", "nothing"]
"""What the agent has seen of the withheld turns, their calls aside: in a stream, a whole reply, and a held stream."""
_Replacement = tuple[int, list[Json]]
"""How many of the agent's messages to replace, and with what."""


class Round(NamedTuple):
    """A turn as the model wrote it, and the verdict on each of its calls."""

    turn: Json
    verdicts: Sequence[Verdict]
    id: str = ""
    """The reply's, if a later request can continue from it."""
    as_text: bool = False
    """Its calls are actions in its text, so they are refused all together, and answered by a user message."""
    forgotten: bool = False
    """The model reads only what is said to it. The turn, if there is one, met a stop."""

    @property
    def observations(self) -> dict[int, str]:
        return {} if self.as_text else {at: each.observation for at, each in enumerate(self.verdicts) if each.code}

    @property
    def notices(self) -> dict[int, str]:
        return {} if self.as_text else {at: each.notice for at, each in enumerate(self.verdicts) if each.notice}

    @property
    def said(self) -> str:
        """For actions in text: the observations, or the notices."""
        return "\n\n".join(filter(None, (each.observation or each.notice for each in self.verdicts if self.as_text)))

    @property
    def is_a_failed_draft(self) -> bool:
        return any(verdict.code is Code.CRITIQUE_FAILED for verdict in self.verdicts)

    @property
    def all_refused(self) -> bool:
        return bool(self.verdicts) and all(verdict.code for verdict in self.verdicts)


def hidden_messages(wire: Format, withheld: Sequence[Round]) -> list[Json]:
    """Each withheld turn, followed by its observations."""
    messages = []
    for number, each in enumerate(withheld):
        if each.as_text:
            is_read = not each.forgotten and not wire.is_blank(each.turn)
            messages += [*([each.turn] if is_read else []), wire.user_message(each.said)]
            continue
        calls = [wire.with_id(call, f"{number}_{at}") for at, call in enumerate(wire.calls_in(each.turn))]
        results = [wire.observation(calls[at], text) for at, text in each.observations.items()]
        messages += [wire.with_calls(each.turn, calls), *wire.with_results([], results)]
    return messages


def as_delivered(wire: Format, withheld: Sequence[Round], last: Round, shown: Shown) -> Delivered:
    rounds = [each for each in (*withheld, last) if each.turn]
    calls = [call for at, call in enumerate(wire.calls(last.turn)) if at not in last.observations]
    return Delivered(
        calls,
        "".join(wire.text(each.turn) for each in (rounds if shown == "all" else [last])),
        last.id if shown == "thinking" else next((each.id for each in rounds if each.id), ""),
    )


def record(
    transaction: Transaction, conversation: Conversation, withheld: Sequence[Round], last: Round, shown: Shown
) -> None:
    """Records the edits for a turn that is about to be delivered. An empty edit clears an earlier one at its anchor."""
    wire, edits = conversation.wire, transaction.state.history.edits
    rewritten = bool(withheld or last.observations)
    acted = bool(rewritten or last.notices or last.said)
    if not (acted or edits):
        return
    seen = as_delivered(wire, withheld, last, shown)
    pair = turn_digest(seen.calls, seen.text), conversation.previous_digest(len(conversation))
    if not (acted or any((anchor.turn, anchor.previous) == pair for anchor in edits)):
        return
    thinkers = [last] if shown == "nothing" else [each for each in (*withheld, last) if not each.is_a_failed_draft]
    edit = HistoryEdited(
        Anchor(
            *pair,
            occurrence=sum(
                1 for _ in anchors.find(conversation, {pair}, seen.calls[0].id if are_unique(seen.calls) else "")
            ),
        ),
        position=len(conversation),
        hidden=tuple(dumps(message).decode() for message in hidden_messages(wire, withheld)),
        turn=dumps(last.turn).decode() if rewritten or (last.notices and last.id) else "",
        observations=last.observations or None,
        notices=last.notices or None,
        after=last.said,
        name=conversation.unique_name(seen.calls),
        thinking=any(wire.has_thinking(each.turn) for each in thinkers),
    )
    transaction.add(edit)
    if acted and seen.id:
        calls = dumps(wire.calls_in(last.turn)).decode()
        transaction.add(Chained(clean(seen.id), clean(last.id), calls, edit.observations, edit.notices, edit.after))
    # Whether the agent keeps turns or a scratchpad shows only in its next request, so the edit is made for both.
    lines = [
        line for each in withheld if each.as_text and not each.forgotten for line in (wire.text(each.turn), each.said)
    ] + [last.said]
    text = "".join(f"\n{line}" for line in lines if line)
    if text and (inserted := scratchpad.insertion(conversation, f"{text}\n", seen.text)):
        transaction.add(inserted)


def announce(transaction: Transaction, conversation: Conversation, text: str, may_be_a_pad: bool) -> None:
    """Adds text to the first user message, unless a model has already seen or signed that message without it."""
    prompt, state = conversation.prompt(), transaction.state
    if prompt is None or (conversation.last_turn is not None and state.totals().steps):
        return
    key = conversation.message_digest(prompt)
    signed = any(conversation.wire.has_thinking(conversation[at]) for at in conversation.turns())
    if (
        signed
        or key in state.history.announcements
        or scratchpad.applied(conversation, state.history.insertions.values())
    ):
        return
    transaction.add(Announced(key, text))
    if (
        may_be_a_pad
        and prompt == len(conversation) - 1
        and (inserted := scratchpad.insertion(conversation, f"\n\n{text}\n"))
    ):
        transaction.add(inserted)


def restore(given: Conversation, state: State, withheld: Sequence[Round] = ()) -> Prompt:
    """The request with the history that the model must see."""
    wire, located = given.wire, anchors.locate(given, state.history.edits)
    conversation = amendments.applied(given, state.history.amendments.values())
    replaced = {at: _restore_turn(conversation, at, edit) for at, edit in located.items()}
    notes = {at + 1: _said_after(conversation, at, edit) for at, edit in located.items()}
    if state.history.insertions and (pad := scratchpad.restore(conversation, state.history.insertions.values())):
        replaced[len(conversation) - 1] = 1, [pad]
    if state.history.announcements and (prompt := conversation.prompt()) is not None:
        notes[prompt] = state.history.announcements.get(conversation.message_digest(prompt), "")
    chained = state.history.chains.get(conversation.parent)
    if chained and (chained.observations or chained.notices):
        replaced[0] = _restore_results(conversation, -1, loads(chained.calls), chained)
    if chained and chained.after:
        notes[0] = chained.after
    for at, text in notes.items():
        if text and at < len(conversation) and conversation.role(at) == "user":
            replaced.setdefault(at, (1, [wire.with_text(conversation[at], text)]))

    messages = list(conversation.raw)
    for at, (count, new) in sorted(replaced.items(), reverse=True):
        messages[at : at + count] = map(dumps, new)
    messages += map(dumps, hidden_messages(wire, withheld))
    changes = {wire.history_key: wire.join(messages)} if replaced or withheld or conversation is not given else {}
    parent = chained.upstream if chained else conversation.parent
    if parent != conversation.parent:
        changes[wire.parent_key] = dumps(parent)
    return Prompt(conversation.body, messages, dict(changes), parent)


def _is_retold(conversation: Conversation, at: int) -> bool:
    """Such a turn has no calls to put others beside, and its results are a user message."""
    return not conversation.wire.calls_in(conversation[at]) and bool(smolagents.calls(conversation.text(at)))


def _said_after(conversation: Conversation, at: int, edit: HistoryEdited) -> str:
    said = sorted(((edit.observations or {}) | (edit.notices or {})).items())
    return "\n\n".join(text for _, text in said) if said and _is_retold(conversation, at) else edit.after


def _restore_turn(conversation: Conversation, at: int, edit: HistoryEdited) -> _Replacement:
    wire, visible = conversation.wire, conversation[at]
    if _is_retold(conversation, at):
        return 1, [*map(loads, edit.hidden), visible]
    turn = loads(edit.turn) if edit.turn else visible

    # The agent's own copy of a delivered call stands: it may have filled in an id or changed the arguments.
    delivered = iter(wire.calls_in(visible))
    calls = [
        wire.with_id(call, str(place)) if place in (edit.observations or ()) else next(delivered, call)
        for place, call in enumerate(wire.calls_in(turn))
    ]
    if edit.turn:
        turn = wire.keep_cache_mark(visible, wire.with_calls(turn, calls))
    turns = [*map(loads, edit.hidden), turn]
    if edit.thinking and not wire.has_thinking(visible):
        turns = [wire.without_thinking(message) for message in turns]
    if edit.turn and wire.is_blank(turns[-1]):
        turns[-1] = wire.with_text(turns[-1], "(no reply)")
    count, results = _restore_results(conversation, at, calls, edit) if edit.observations or edit.notices else (0, [])
    return 1 + count, turns + results


def _restore_results(
    conversation: Conversation, turn: int, calls: list[Json], edit: HistoryEdited | Chained
) -> _Replacement:
    wire, observations, notices = conversation.wire, edit.observations or {}, edit.notices or {}
    answers, given, results = conversation.answers_to(turn), conversation.results_of(turn), []
    for place, call in enumerate(calls):
        if place in observations:
            results.append(wire.observation(wire.with_id(call, str(place)), observations[place]))
        elif own := take_result(wire, wire.read_call(call), given):
            results.append(wire.with_text(own, notices[place]) if place in notices else own)
    results += given
    return len(answers), wire.with_results(answers, results) if results else []
