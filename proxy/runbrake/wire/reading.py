"""What the rules need to know of a request and its reply. A live step and a recorded one are both read here."""

from typing import NamedTuple

from runbrake.core import sketches
from runbrake.core.replies import Said, as_a_call
from runbrake.core.results import Returned
from runbrake.core.steps import UserMessage
from runbrake.core.terms import Call
from runbrake.wire.conversation import Conversation, take_result
from runbrake.wire.text_actions import Actions

_AS_LETTERS = str.maketrans("0123456789abcdef", "ghijklmnopqrstuv")


class Answer(NamedTuple):
    """A call of the last turn, and what the agent sent back for it."""

    call: Call
    text: str | None
    failed: bool = False
    position: int = 0
    place: int = 0
    """Among the results of its message. Where calls are text, the whole message is the result."""
    media: str = ""

    @property
    def returned(self) -> Returned:
        if self.text is None:
            return Returned(self.call, None)
        return Returned(self.call, sketch(self.call, self.text, self.failed, self.media))


def said(calls: list[Call], text: str, final: bool, actions: Actions | None, is_step: bool = True) -> Said:
    calls = calls or (actions.calls(text) if actions else [])
    return Said(calls, text, final and not (actions and actions.is_botched(text)), is_step)


def user_message(conversation: Conversation, identity: str) -> UserMessage | None:
    if not conversation.ends_with_a_user():
        return None
    turn = conversation.last_turn
    return UserMessage(identity, follows_no_call=turn is not None and not conversation.calls_at(turn))


def answers(conversation: Conversation, actions: Actions | None) -> list[Answer]:
    turn = conversation.last_turn
    if turn is None and not conversation.parent:
        return []
    first = 0 if turn is None else turn + 1
    if found := _results(conversation, first):
        return found
    at = next((at for at in range(first, len(conversation)) if conversation.role(at) == "user"), None)
    if at is None or (turn is not None and conversation.wire.calls_in(conversation[turn])):
        return []
    text, written = conversation.text(at), "" if turn is None else conversation.text(turn)
    calls = (actions.calls(written) if actions else []) or [as_a_call(written)]
    return [Answer(call, text, position=at, media=conversation.media(at)) for call in calls]


def _results(conversation: Conversation, first: int) -> list[Answer]:
    wire, messages = conversation.wire, conversation.answers_to(first - 1)
    placed = [
        (at, place, each) for at, one in enumerate(messages, first) for place, each in enumerate(wire.results_in(one))
    ]
    places, results = {id(each): (at, place) for at, place, each in placed}, [each for _, _, each in placed]
    by_id = [Call(wire.result_id(each), "", "") for each in results]
    found = []
    for call in conversation.calls_at(first - 1) if first and results else by_id:
        if result := take_result(wire, call, results):
            at, place = places[id(result)]
            found.append(Answer(call, wire.text(result), wire.is_error(result), at, place, conversation.media(at)))
        else:
            found.append(Answer(call, None))
    return found


def sketch(call: Call, text: str, failed: bool, media: str = "") -> sketches.ResultSketch:
    """A new screenshot is a new result. Its digest is spelt in letters, since an id in a result is taken for noise."""
    return sketches.of_result(call, f"{media.translate(_AS_LETTERS)} {text}" if media else text, failed)
