"""Edits to the agent's own messages: cleaned results, and the notice of a truncation.

Each is decided when its message first comes, and is made again in every later request.
"""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from runbrake.config.policy import Policy
from runbrake.core.calls import call_key
from runbrake.core.events import Amended, Cleaning
from runbrake.core.state import State
from runbrake.core.transaction import Transaction
from runbrake.core.types import digest
from runbrake.formats.base import Format
from runbrake.formats.documents import Json
from runbrake.history import cleaning
from runbrake.history.conversation import Conversation
from runbrake.history.reading import Answer


def _name(conversation: Conversation, at: int, for_a_notice: bool) -> str:
    """A message is known with the turn that it answers. A notice also belongs to one conversation of the trajectory."""
    turn = next((each for each in reversed(range(at)) if conversation.role(each) == "assistant"), None)
    asked = [] if turn is None else [call.fingerprint for call in conversation.own_calls(turn)]
    said = "" if turn is None or asked else "".join(conversation.text(turn).split())
    prompt = conversation.prompt() if for_a_notice else None
    within = "" if prompt is None else conversation.message_digest(prompt)
    return digest(conversation.message_digest(at), said, within, *asked)


def rules_for(state: State, policy: Policy, answer: Answer) -> Cleaning | None:
    tool = answer.call.tool or (state.calls.tool_by_call_id.get(call_key(answer.call.id), "") if answer.call.id else "")
    return cleaning.rules_for(policy, tool, answer.failed) if tool else None


def clean(
    transaction: Transaction, policy: Policy, conversation: Conversation, answers: Sequence[Answer], most: int = 0
) -> None:
    """With `most`, each result is also cut to that size, even if it has been cleaned before."""
    found: dict[int, dict[int, Cleaning]] = {}
    for answer in answers:
        rules = rules_for(transaction.state, policy, answer)
        if most:
            rules = replace(rules or Cleaning(), max_bytes=min(most, (rules and rules.max_bytes) or most))
        if rules and answer.text and cleaning.cleaned(answer.text, rules) != answer.text:
            found.setdefault(answer.position, {}).setdefault(answer.place, rules)
    for at, cleanings in found.items():
        if (name := _name(conversation, at, False), at) not in transaction.state.history.amendments or most:
            transaction.add(Amended(name, at, cleanings))


def tell(transaction: Transaction, conversation: Conversation, answers: Sequence[Answer], notice: str) -> None:
    """Unless the request still holds an earlier notice."""
    earlier = [edit for edit in transaction.state.history.amendments.values() if edit.notice]
    answered = [answer.position for answer in answers if answer.text is not None]
    if answered and not _locate(conversation, earlier):
        transaction.add(Amended(_name(conversation, max(answered), True), max(answered), notice=notice))


def _locate(conversation: Conversation, edits: Sequence[Amended]) -> dict[int, Amended]:
    """The edits are all notices, or all cleanings."""

    def name(at: int) -> str:
        return _name(conversation, at, bool(edits[0].notice)) if at < len(conversation) else ""

    found = {edit.position: edit for edit in edits if name(edit.position) == edit.message}
    if moved := {edit.message: edit for edit in edits if found.get(edit.position) is not edit}:
        names = ((at, name(at)) for at in range(len(conversation)) if conversation.role(at) != "assistant")
        return {at: moved[each] for at, each in names if each in moved} | found
    return found


def applied(conversation: Conversation, amendments: Collection[Amended]) -> Conversation:
    changed: dict[int, Json] = {}
    for is_notice in (False, True) if amendments else ():
        for at, edit in _locate(conversation, [each for each in amendments if bool(each.notice) == is_notice]).items():
            changed[at] = _amend(conversation.wire, changed.get(at, conversation[at]), edit)
    return conversation.with_messages(changed)


def _amend(wire: Format, message: Json, edit: Amended) -> Json:
    results = wire.results_in(message)
    holders = list(results or [message])
    for place, rules in (edit.cleanings or {}).items():
        holders[place] = wire.with_other_text(holders[place], cleaning.cleaned(wire.text(holders[place]), rules))
    if edit.notice:
        holders[-1] = wire.with_text(holders[-1], edit.notice)
    return wire.with_results([message], holders)[0] if results else holders[0]
