"""Turns the history that the agent sent into the one that the model must read, by making each recorded edit again.

`edits` records them, and has an example. A message that no edit touches is passed on as the bytes that came.
"""

from typing import NamedTuple

from runbrake.core.events import Chained, HistoryEdited
from runbrake.core.state.history import History
from runbrake.formats.documents import Json, Raw, dumps, loads
from runbrake.history import amendments, anchors, digests, scratchpad
from runbrake.history.compat import smolagents
from runbrake.history.conversation import PARENT_TURN, Conversation, take_result
from runbrake.history.prompt import Prompt


class _Replacement(NamedTuple):
    """What takes the place of a run of the agent's messages."""

    length: int
    """How many of the agent's messages go."""
    messages: list[Json]


def build_prompt(given: Conversation, history: History, appended: list[Json]) -> Prompt:
    """Return the request with its edits made, and with the `appended` messages at its end."""
    wire = given.wire
    # Anchors were made from the agent's own messages, so they are looked for before any message is amended.
    located = anchors.locate(given, history.edits)
    conversation = amendments.applied(given, history.amendments.values())
    chained = history.chains.get(conversation.parent)

    replacements = _replacements(conversation, located, chained)
    if history.insertions:
        # A notice at the end of an opening is recorded in both ways, and must be read once.
        base = given if given.last_turn is None else conversation
        last_message = scratchpad.restore(base, history.insertions.values())
        if last_message:
            replacements[len(given) - 1] = _Replacement(1, [last_message])
    for at, text in _additions(given, history, located, chained).items():
        if text and at < len(conversation) and conversation.role(at) == "user" and at not in replacements:
            replacements[at] = _Replacement(1, [wire.with_text(conversation[at], text)])

    # Working from the end keeps the earlier positions true.
    messages = list(conversation.raw)
    if appended:
        _replace(conversation, messages, len(messages), _Replacement(0, appended))
    for at in sorted(replacements, reverse=True):
        _replace(conversation, messages, at, replacements[at])

    changes: dict[str, Raw] = {}
    if replacements or appended or conversation is not given:
        messages = wire.mended(given.body, messages)
        changes[wire.history_key] = wire.join(messages)

    # After a spliced stream, the agent names the first upstream reply, but the model must go on from the last.
    parent = chained.upstream if chained else conversation.parent
    if parent != conversation.parent:
        changes |= wire.with_parent(parent)
    return Prompt(conversation.body, messages, changes, parent)


def _replace(conversation: Conversation, messages: list[Raw], at: int, replacement: _Replacement) -> None:
    """Put the replacement into `messages`, which must still be the conversation's own before `at`."""
    new: list[Raw] = [dumps(message) for message in replacement.messages]
    start = at
    is_before_a_turn = at == len(conversation) or conversation.role(at) == "assistant"
    adds_a_user = is_before_a_turn and bool(new) and replacement.messages[0]["role"] == "user"
    # A request for a wrap-up is a user's message, so it must go before the system messages that a turn is to follow.
    if conversation.wire.system_precedes_turns and adds_a_user:
        while start and conversation.role(start - 1) == "system":
            start -= 1
        new[1:1] = messages[start:at]
    messages[start : at + replacement.length] = new


def _replacements(
    conversation: Conversation, located: dict[int, HistoryEdited], chained: Chained | None
) -> dict[int, _Replacement]:
    """Return the messages that are rewritten, by the position at which each run of them starts."""
    found = {at: _restore_turn(conversation, at, edit) for at, edit in located.items()}
    if chained and (chained.observations or chained.notices):
        found[0] = _restore_results(conversation, PARENT_TURN, loads(chained.calls), chained)
    return found


def _additions(
    conversation: Conversation, history: History, located: dict[int, HistoryEdited], chained: Chained | None
) -> dict[int, str]:
    """Return the texts that go at the end of user messages, by position."""
    found = {at + 1: _said_after(conversation, at, edit) for at, edit in located.items()}
    if history.announcements:
        prompt = conversation.prompt()
        if prompt is not None:
            found[prompt] = history.announcements.get(digests.of_message(conversation, prompt), "")
    if chained and chained.after:
        found[0] = chained.after
    return found


def _came_back_as_text(conversation: Conversation, at: int) -> bool:
    """Tell whether the agent wrote a turn's calls out as text, and so sends their results as a user message."""
    return not conversation.wire.calls_in(conversation[at]) and bool(smolagents.calls(conversation.text(at)))


def _said_after(conversation: Conversation, at: int, edit: HistoryEdited) -> str:
    """Return the text for the user message that follows an edited turn."""
    by_place = (edit.observations or {}) | (edit.notices or {})
    if by_place and _came_back_as_text(conversation, at):
        return "\n\n".join(by_place[place] for place in sorted(by_place))
    return edit.after


def _restore_turn(conversation: Conversation, at: int, edit: HistoryEdited) -> _Replacement:
    """Replace an edited turn and its results with the hidden turns, the turn as it was written, and all its results."""
    wire = conversation.wire
    agents_turn = conversation[at]
    hidden = [loads(message) for message in edit.hidden]
    if _came_back_as_text(conversation, at):
        # It has no calls to put the refused ones beside, so `_said_after` tells the model of them.
        return _Replacement(1, [*hidden, agents_turn])

    turn = loads(edit.turn) if edit.turn else agents_turn
    agents_calls = iter(wire.calls_in(agents_turn))
    calls = []
    for place, call in enumerate(wire.calls_in(turn)):
        if edit.observations and place in edit.observations:
            calls.append(wire.as_refused(call, str(place)))
        else:
            # The agent's own copy of a delivered call stands: it may have filled in an id or changed the arguments.
            calls.append(next(agents_calls, call))
    if edit.turn:
        turn = wire.keep_cache_mark(agents_turn, wire.with_calls(turn, calls))

    messages = [*hidden, turn]
    # An agent that drops this turn's thinking has chosen a history without any, and the edit must not bring it back.
    if edit.thinking and not wire.has_thinking(agents_turn):
        messages = [wire.without_thinking_as(agents_turn, message) for message in messages]
    # Providers refuse an empty turn in a request.
    if edit.turn and wire.is_blank(messages[-1]):
        messages[-1] = wire.with_text(messages[-1], "(no reply)")

    if not edit.observations and not edit.notices:
        return _Replacement(1, messages)
    results = _restore_results(conversation, at, calls, edit)
    return _Replacement(1 + results.length, messages + results.messages)


def _restore_results(
    conversation: Conversation, turn: int, calls: list[Json], edit: HistoryEdited | Chained
) -> _Replacement:
    """Replace the results of a turn with one for each call, in order: an observation, or the agent's own result."""
    wire = conversation.wire
    observations = edit.observations or {}
    notices = edit.notices or {}
    answers = conversation.answers_to(turn)
    unmatched = conversation.results_of(turn)

    results = []
    for place, call in enumerate(calls):
        if place in observations:
            results.append(wire.observation(wire.as_refused(call, str(place)), observations[place]))
            continue
        result = take_result(wire, wire.read_call(call), unmatched)
        if not result:
            continue
        if place in notices:
            result = wire.with_text(result, notices[place])
        results.append(result)
    results += unmatched

    if not results:
        return _Replacement(len(answers), [])
    return _Replacement(len(answers), wire.with_results(answers, results))
