"""How a message or a turn is recognised when it comes again.

Clients do not send a history back byte for byte, so each digest covers only what they keep faithfully. These digests
are stored, and replicas compare them with each other's: what they cover must never change.
"""

from runbrake.core.types import Call, digest
from runbrake.history.compat import smolagents, think_tags
from runbrake.history.conversation import Conversation, are_unique, is_unique


def of_message(conversation: Conversation, at: int) -> str:
    """Digest a message's role, text and results. It ignores cache marks, and whether text is a string or parts."""
    wire = conversation.wire
    parts = [conversation.role(at), conversation.text(at)]
    for result in conversation.results_in(at):
        parts += [wire.result_id(result), wire.text(result)]
    return digest(*parts)


def of_previous(conversation: Conversation, turn: int) -> str:
    """Digest the message that a turn answers. Return an empty string if the turn comes first."""
    previous = conversation.previous(turn)
    if previous is None:
        return ""
    return of_message(conversation, previous)


def of_reply(calls: list[Call], text: str) -> str:
    """Digest a reply as it is delivered. `of_turn` finds the same digest when the agent sends that reply back."""
    if not calls:
        return digest(without_spaces(text))

    # Some clients drop the text beside calls, so it is left out.
    if not all(call.id for call in calls):
        return _of_calls_without_ids(calls)

    # Some clients fill in arguments, so those count only where the id alone could belong to another call.
    parts = []
    for call in calls:
        parts += [call.id, "" if is_unique(call) else call.fingerprint]
    return digest(*parts)


def of_turn(conversation: Conversation, turn: int) -> set[str]:
    """Return each digest that a turn in a request may have had when it was delivered."""
    calls = conversation.calls_at(turn)
    if calls:
        # A client makes up ids where the model gave none, and nothing shows whether it has.
        return {of_reply(calls, ""), _of_calls_without_ids(calls)}

    text = conversation.text(turn)
    found = {of_reply([], original) for original in smolagents.texts(text)}
    found.add(of_reply([], think_tags.answer_in(text)))
    calls_in_text = smolagents.calls(text)
    if are_unique(calls_in_text):
        found.add(of_reply(calls_in_text, ""))
    return found


def unique_name(conversation: Conversation, calls: list[Call]) -> str:
    """Name the turn that has these calls, without the help of the message before it.

    Return an empty string unless the calls' ids are unique and the request holds the user's opening message.
    """
    prompt = conversation.prompt()
    if prompt is None or not are_unique(calls):
        return ""
    parts = [of_message(conversation, prompt)]
    for call in calls:
        parts += [call.id, call.fingerprint]
    return digest(*parts)


def without_spaces(text: str) -> str:
    """Drop all white space, since clients trim and rejoin the text that they send back."""
    return "".join(text.split())


def _of_calls_without_ids(calls: list[Call]) -> str:
    parts = []
    for call in calls:
        parts += [call.name, call.arguments]
    return digest(*parts)
