"""What the rules need to know of a request and its reply. A live step and a recorded one are both read here."""

from collections.abc import Mapping
from itertools import takewhile
from typing import NamedTuple

from runbrake.core.events import CallGranted
from runbrake.core.loops import sketches
from runbrake.core.replies import Said, as_a_call
from runbrake.core.results import Returned
from runbrake.core.steps import UserMessage
from runbrake.core.types import Call, digest
from runbrake.formats.content import opaque_in
from runbrake.history.conversation import PARENT_TURN, Conversation, Unpaired
from runbrake.history.text_actions import Actions

_HEX_AS_LETTERS = str.maketrans("0123456789abcdef", "ghijklmnopqrstuv")


class Answer(NamedTuple):
    """A call, and what the agent sent back for it."""

    call: Call
    text: str | None
    """The text of the result, or None if the agent sent no result."""
    failed: bool = False
    position: int = 0
    """The position of the message that holds the result."""
    place: int = 0
    """The result's place in that message. Where calls are text, the whole message is the result."""
    media: str = ""
    """A digest of what is not text."""
    beside: str = ""
    """What the agent sent as a user after the results. Chat has no other place for a screenshot."""
    denies_error: bool = False
    """The format's error flag is there, and off."""
    granted_tool: str = ""
    """The tool of the call's grant, where a chained request shows only the call's id."""

    @property
    def returned(self) -> Returned:
        """Return the answer in the form that the core takes, with a sketch in place of the text."""
        if self.text is None:
            return Returned(self.call, None)
        text = f"{self.text}\n{self.beside}" if self.beside else self.text
        return Returned(self.call, sketch(self.call, text, self.failed, self.media, self.denies_error))


def said(calls: list[Call], text: str, final: bool, actions: Actions | None, is_step: bool = True) -> Said:
    """Read a reply. Under `text_actions`, one that has no calls of its own may have some in its text."""
    if actions:
        calls = calls or actions.calls(text)
        final = final and not actions.is_botched(text)
    return Said(calls, text, final, is_step)


def user_message(conversation: Conversation, identity: str) -> UserMessage | None:
    """Describe the user's message that ends the request, or return None if something else ends it."""
    if not conversation.ends_with_a_user():
        return None
    turn = conversation.last_turn
    follows_no_call = turn is not None and not conversation.calls_at(turn)
    return UserMessage(identity, follows_no_call=follows_no_call)


def answers(
    conversation: Conversation, actions: Actions | None, waiting: Mapping[str, CallGranted] = {}
) -> list[Answer]:
    """Return the answers to the last reply. `waiting` has the grants that have no result yet, by their calls' ids."""
    # A turn at the very end has no answers. It is a prefill: the start of the reply, which the agent wrote itself.
    turns = (at for at in conversation.turns_backwards() if at < len(conversation) - 1)
    last = next(turns, None)
    if last is None:
        if not conversation.parent:
            return []
        return [_with_its_tool(answer, waiting) for answer in answers_to(conversation, PARENT_TURN, actions)]
    found = [_with_its_tool(answer, waiting) for answer in answers_to(conversation, last, actions)]
    answers_the_model = any(answer.call.id in waiting for answer in found)
    if not waiting or (answers_the_model and len(found) >= len(waiting)):
        return found

    # Some agents send each call of one reply back as a turn of its own, and some add a turn that they wrote. So earlier
    # turns count too, for as long as they hold only calls that still wait.
    by_turn = [found]
    answered = {answer.call.id for answer in found}
    for turn in turns:
        ids = {call.id for call in conversation.own_calls(turn)}
        if not ids or "" in ids or not ids <= waiting.keys() or not ids.isdisjoint(answered):
            break
        by_turn.append(answers_to(conversation, turn, actions))
        answered.update(answer.call.id for answer in by_turn[-1])
    return [answer for each in reversed(by_turn) for answer in each]


def _with_its_tool(answer: Answer, waiting: Mapping[str, CallGranted]) -> Answer:
    if answer.call.name or answer.call.id not in waiting:
        return answer
    return answer._replace(granted_tool=waiting[answer.call.id].tool)


def answers_to(conversation: Conversation, turn: int, actions: Actions | None) -> list[Answer]:
    """Return an answer for each call of one turn, which may be `PARENT_TURN`."""
    wire = conversation.wire
    results = conversation.results_of(turn)
    following = _until_the_next_turn(conversation, turn)
    users = [at for at in following if conversation.role(at) == "user"]
    user_texts = list(map(conversation.text, users))
    beside = "\n".join(filter(None, user_texts))
    media = "".join(map(conversation.media, following))

    if not results:
        if not users:
            return []
        # The first user message is the result of whatever the turn's text asked for.
        text = user_texts[0]
        return [
            Answer(call, text, position=users[0], media=media, beside=beside.removeprefix(text))
            for call in _calls_in_text(conversation, turn, actions)
        ]

    # Two results can be equal, so each is known by its identity.
    locations = {}
    for at in takewhile(conversation.results_in, range(turn + 1, len(conversation))):
        for place, result in enumerate(conversation.results_in(at)):
            locations[id(result)] = (at, place)

    calls = conversation.calls_named_by_results(turn) if turn == PARENT_TURN else conversation.calls_at(turn)
    unpaired = Unpaired(wire, results)
    found = []
    for call in calls:
        own = unpaired.take(call)
        if not own:
            found.append(Answer(call, None))
            continue
        at, place = locations[id(own)]
        own_media = media + opaque_in(own)
        found.append(
            Answer(call, wire.text(own), wire.is_error(own), at, place, own_media, beside, wire.denies_error(own))
        )
    return found


def _until_the_next_turn(conversation: Conversation, turn: int) -> range:
    end = turn + 1
    while end < len(conversation) and not conversation.is_turn(end):
        end += 1
    return range(turn + 1, end)


def _calls_in_text(conversation: Conversation, turn: int, actions: Actions | None) -> list[Call]:
    """Return the calls that a user's message answers: the actions in the turn's text, or else the turn as a whole."""
    text = ""
    if turn != PARENT_TURN:
        if conversation.own_calls(turn):
            return []
        text = conversation.text(turn)
    calls = actions.calls(text) if actions else []
    return calls or [as_a_call(text)]


def sketch(call: Call, text: str, failed: bool, media: str = "", denies_error: bool = False) -> sketches.ResultSketch:
    """Sketch a result together with its media, so that a new screenshot is a new result."""
    if media:
        # A sketch drops what looks like an id, so the digest is spelt as a word.
        text = f"{text} {digest(media).translate(_HEX_AS_LETTERS)}"
    return sketches.of_result(call, text, failed, denies_error)
