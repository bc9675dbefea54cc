"""Edits to the agent's own messages: cleaned results, and the notice of a truncation.

Each is decided when its message first comes, and is made again in every later request.
"""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from runbrake.config.policy import Policy
from runbrake.core.calls import call_key
from runbrake.core.draft import Draft
from runbrake.core.events import Amended
from runbrake.wire import cleaning
from runbrake.wire.base import Format
from runbrake.wire.conversation import Conversation
from runbrake.wire.documents import Json
from runbrake.wire.reading import Answer


def record(draft: Draft, policy: Policy, conversation: Conversation, answers: Sequence[Answer], notice: str) -> None:
    new: dict[int, Amended] = {}

    def at(position: int) -> Amended:
        return new.get(position) or Amended(conversation.message_digest(position), position)

    for answer in answers:
        tool = answer.call.tool or (draft.state.called.get(call_key(answer.call.id), "") if answer.call.id else "")
        rules = cleaning.rules_for(policy, tool, answer.failed) if tool else None
        if rules and answer.text and cleaning.cleaned(answer.text, rules) != answer.text:
            edit = at(answer.position)
            new[answer.position] = replace(edit, cleanings={answer.place: rules} | (edit.cleanings or {}))
    answered = [answer.position for answer in answers if answer.text is not None]
    if notice and answered:
        new[max(answered)] = replace(at(max(answered)), notice=notice)
    for edit in new.values():
        if (edit.message, edit.position) not in draft.state.amendments:
            draft.add(edit)


def locate(conversation: Conversation, amendments: Collection[Amended]) -> dict[int, Amended]:
    def is_in_place(edit: Amended) -> bool:
        return edit.position < len(conversation) and conversation.message_digest(edit.position) == edit.message

    found = {edit.position: edit for edit in amendments if is_in_place(edit)}
    if moved := {edit.message: edit for edit in amendments if found.get(edit.position) is not edit}:
        digests = ((at, conversation.message_digest(at)) for at in range(len(conversation)))
        return {at: moved[each] for at, each in digests if each in moved} | found
    return found


def applied(conversation: Conversation, amendments: Collection[Amended]) -> Conversation:
    wire, located = conversation.wire, locate(conversation, amendments)
    return conversation.with_messages({at: _amend(wire, conversation[at], edit) for at, edit in located.items()})


def _amend(wire: Format, message: Json, edit: Amended) -> Json:
    results = wire.results_in(message)
    holders = list(results or [message])
    for place, rules in (edit.cleanings or {}).items():
        holders[place] = wire.with_other_text(holders[place], cleaning.cleaned(wire.text(holders[place]), rules))
    if edit.notice:
        holders[-1] = wire.with_text(holders[-1], edit.notice)
    return wire.with_results([message], holders)[0] if results else holders[0]
