"""What the rules need to know of a request and its reply. A live step and a recorded one are both read here."""

from collections.abc import Collection
from itertools import takewhile
from typing import NamedTuple

from runbrake.core.loops import sketches
from runbrake.core.replies import Said, as_a_call
from runbrake.core.results import Returned
from runbrake.core.steps import UserMessage
from runbrake.core.types import Call, digest
from runbrake.formats.content import opaque_in
from runbrake.history.conversation import Conversation, take_result
from runbrake.history.text_actions import Actions

_AS_LETTERS = str.maketrans("0123456789abcdef", "ghijklmnopqrstuv")


class Answer(NamedTuple):
    """A call, and what the agent sent back for it."""

    call: Call
    text: str | None
    failed: bool = False
    position: int = 0
    place: int = 0
    """Among the results of its message. Where calls are text, the whole message is the result."""
    media: str = ""
    """A digest of what is not text."""
    beside: str = ""
    """What the agent sent after the results. Chat has no other place for a screenshot."""

    @property
    def returned(self) -> Returned:
        if self.text is None:
            return Returned(self.call, None)
        text = f"{self.text}\n{self.beside}" if self.beside else self.text
        return Returned(self.call, sketch(self.call, text, self.failed, self.media))


def said(calls: list[Call], text: str, final: bool, actions: Actions | None, is_step: bool = True) -> Said:
    calls = calls or (actions.calls(text) if actions else [])
    return Said(calls, text, final and not (actions and actions.is_botched(text)), is_step)


def user_message(conversation: Conversation, identity: str) -> UserMessage | None:
    if not conversation.ends_with_a_user():
        return None
    turn = conversation.last_turn
    return UserMessage(identity, follows_no_call=turn is not None and not conversation.calls_at(turn))


def answers(conversation: Conversation, actions: Actions | None, waiting: Collection[str] = ()) -> list[Answer]:
    """To the last reply. Some agents send each of its calls back as a turn: `waiting` has the open ids."""
    turns = (at for at in conversation.turns_backwards() if at < len(conversation) - 1)  # the last may be a prefill
    if (turn := next(turns, None)) is None:
        return answers_to(conversation, -1, actions) if conversation.parent else []
    found = answers_to(conversation, turn, actions)
    for turn in turns if len(waiting) > len(found) else ():
        ids = {call.id for call in conversation.own_calls(turn)}
        if not ids or "" in ids or not ids.issubset(waiting) or not ids.isdisjoint(each.call.id for each in found):
            break
        found[:0] = answers_to(conversation, turn, actions)
    return found


def answers_to(conversation: Conversation, turn: int, actions: Actions | None) -> list[Answer]:
    """Turn -1 is the parent's."""
    wire, results = conversation.wire, conversation.results_of(turn)
    after = list(takewhile(lambda at: conversation.role(at) != "assistant", range(turn + 1, len(conversation))))
    users = [at for at in after if conversation.role(at) == "user"]
    beside, media = "\n".join(filter(None, map(conversation.text, users))), "".join(map(conversation.media, after))
    if not results:
        if not users or (turn >= 0 and conversation.own_calls(turn)):
            return []
        written = conversation.text(turn) if turn >= 0 else ""
        calls = (actions.calls(written) if actions else []) or [as_a_call(written)]
        first = conversation.text(users[0])
        return [Answer(call, first, False, users[0], 0, media, beside.removeprefix(first)) for call in calls]
    places = {id(each): (at, place) for at in after for place, each in enumerate(wire.results_in(conversation[at]))}
    found = []
    for call in conversation.calls_at(turn) if turn >= 0 else [Call(wire.result_id(each), "", "") for each in results]:
        if result := take_result(wire, call, results):
            opaque = media + opaque_in(result)
            found.append(Answer(call, wire.text(result), wire.is_error(result), *places[id(result)], opaque, beside))
        else:
            found.append(Answer(call, None))
    return found


def sketch(call: Call, text: str, failed: bool, media: str = "") -> sketches.ResultSketch:
    """A new screenshot is a new result. Its digest is spelt in letters, since an id in a result is taken for noise."""
    return sketches.of_result(call, f"{digest(media).translate(_AS_LETTERS)} {text}" if media else text, failed)
