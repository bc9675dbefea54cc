"""Edits to the agent's own messages: cleaned results, and the notices of a truncation and of a limit that is near.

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
from runbrake.history import cleaning, digests
from runbrake.history.conversation import Conversation
from runbrake.history.reading import Answer


def clean(
    transaction: Transaction, policy: Policy, conversation: Conversation, answers: Sequence[Answer], most: int = 0
) -> None:
    """Record a cleaning for each result that its tool's rules would change.

    With `most`, each result is also cut to that many bytes, even if it has been cleaned before.
    """
    by_position: dict[int, dict[int, Cleaning]] = {}
    for answer in answers:
        rules = _rules_for(transaction.state, policy, answer)
        if most:
            rules = rules or Cleaning()
            if rules.max_bytes is None or most < rules.max_bytes:
                # The model that reads this is wrapping up, and can make no call to get the rest.
                rules = replace(rules, max_bytes=most, advice=False)
        if rules and answer.text and cleaning.cleaned(answer.text, rules) != answer.text:
            by_place = by_position.setdefault(answer.position, {})
            by_place.setdefault(answer.place, rules)

    for at, by_place in by_position.items():
        name = _name(conversation, at, for_a_notice=False)
        # The first cleaning stands even if the policy changes, since the model has read it.
        if most or (name, at) not in transaction.state.history.amendments:
            transaction.add(Amended(name, at, by_place))


def add_notice(transaction: Transaction, conversation: Conversation, answers: Sequence[Answer], notice: str) -> None:
    """Record a notice for the end of the last result, unless the request still holds that notice."""
    positions = [answer.position for answer in answers if answer.text is not None]
    if not positions:
        return
    earlier = [edit for edit in transaction.state.history.amendments.values() if notice in edit.notice]
    if _locate(conversation, earlier, are_notices=True):
        return
    _add(transaction, conversation, max(positions), notice)


def add_at_the_end(transaction: Transaction, conversation: Conversation, notice: str) -> None:
    """Record a notice for the last result or user's message. A turn that follows it is the start of the reply."""
    for at in reversed(range(len(conversation))):
        if conversation.role(at) not in ("assistant", "system", "developer"):
            _add(transaction, conversation, at, notice)
            return


def _add(transaction: Transaction, conversation: Conversation, at: int, notice: str) -> None:
    name = _name(conversation, at, for_a_notice=True)
    earlier = transaction.state.history.amendments.get((name, at))
    if earlier and earlier.notice:
        notice = f"{earlier.notice}\n\n{notice}"
    transaction.add(Amended(name, at, notice=notice))


def applied(conversation: Conversation, amendments: Collection[Amended]) -> Conversation:
    """Return the conversation with its amendments made, or the same object if none belongs in it."""
    if not amendments:
        return conversation
    changed: dict[int, Json] = {}
    for at, edit in located(conversation, amendments):
        message = changed.get(at, conversation[at])
        changed[at] = _amend(conversation.wire, message, edit)
    return conversation.with_messages(changed)


def located(conversation: Conversation, amendments: Collection[Amended]) -> list[tuple[int, Amended]]:
    """Return the amendments that belong in this request, each after its position, in the order to make them in."""
    cleanings = _locate(conversation, [edit for edit in amendments if not edit.notice], are_notices=False)
    notices = _locate(conversation, [edit for edit in amendments if edit.notice], are_notices=True)
    # Notices come second, so that no cleaning cuts one.
    return [*cleanings.items(), *notices.items()]


def tool_of(state: State, answer: Answer) -> str:
    """Name the tool that gave a result, or return nothing if that is not known."""
    if not answer.call.tool and answer.call.id:
        # A chained request holds the result without its call.
        return state.calls.tool_by_call_id.get(call_key(answer.call.id), "")
    return answer.call.tool


def _rules_for(state: State, policy: Policy, answer: Answer) -> Cleaning | None:
    tool = tool_of(state, answer)
    if not tool:
        return None
    return cleaning.rules_for(policy, tool, answer.failed)


def _name(conversation: Conversation, at: int, for_a_notice: bool) -> str:
    """Return the stored digest by which an amended message is found again."""
    # Two tools can return the same text, so a message is known together with the turn that it answers.
    fingerprints: list[str] = []
    turn_text = ""
    turn = next((earlier for earlier in reversed(range(at)) if conversation.role(earlier) == "assistant"), None)
    if turn is not None:
        fingerprints = [call.fingerprint for call in conversation.own_calls(turn)]
        if not fingerprints:
            turn_text = digests.without_spaces(conversation.text(turn))

    # A notice is true of only one of the trajectory's conversations, so its name also covers the opening message.
    opening = ""
    if for_a_notice:
        prompt = conversation.prompt()
        if prompt is not None:
            opening = digests.of_message(conversation, prompt)
    return digest(digests.of_message(conversation, at), turn_text, opening, *fingerprints)


def _locate(conversation: Conversation, edits: Sequence[Amended], are_notices: bool) -> dict[int, Amended]:
    """Return the edits that belong in this request, by position. They must be all notices, or all cleanings."""
    in_place = {}
    for edit in edits:
        if edit.position < len(conversation) and _name(conversation, edit.position, are_notices) == edit.message:
            in_place[edit.position] = edit

    # The whole history is read only if the agent has moved or dropped an amended message.
    missing = {edit.message: edit for edit in edits if in_place.get(edit.position) is not edit}
    if not missing:
        return in_place
    moved = {}
    for at in range(len(conversation)):
        if conversation.role(at) == "assistant":
            continue
        name = _name(conversation, at, are_notices)
        if name in missing:
            moved[at] = missing[name]
    return moved | in_place


def _amend(wire: Format, message: Json, edit: Amended) -> Json:
    # Where calls are text, the message holds no results, and is itself the result.
    results = wire.results_in(message)
    parts = list(results or [message])
    for place, rules in (edit.cleanings or {}).items():
        text = cleaning.cleaned(wire.text(parts[place]), rules)
        parts[place] = wire.with_other_text(parts[place], text)
    if edit.notice:
        parts[-1] = wire.with_text(parts[-1], edit.notice)
    if not results:
        return parts[0]
    return wire.with_results([message], parts)[0]
