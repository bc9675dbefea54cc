"""How a message or a turn is recognised when it comes again.

Clients do not send a history back byte for byte, so each digest covers only what they keep faithfully. These digests
are stored, and replicas compare them with each other's: what they cover must never change.
"""

import hashlib
from collections.abc import Iterable

from runbrake.core.types import DIGEST_LENGTH, Call, digest
from runbrake.history.compat import smolagents, think_tags
from runbrake.history.conversation import Conversation, are_unique, is_unique


def of_message(conversation: Conversation, at: int) -> str:
    """Digest a message's role, text and results. It ignores cache marks, and whether text is a string or parts."""
    known = conversation.findings.of_messages
    if at not in known:
        wire = conversation.wire
        parts = [conversation.role(at), conversation.text(at)]
        for result in conversation.results_in(at):
            parts += [wire.result_id(result), wire.text(result)]
        known[at] = digest(*parts)
    return known[at]


def of_previous(conversation: Conversation, turn: int) -> str:
    """Digest the message that a turn answers. Return an empty string if the turn comes first."""
    known = conversation.findings.of_previous
    if turn not in known:
        previous = conversation.previous(turn)
        known[turn] = "" if previous is None else of_message(conversation, previous)
    return known[turn]


def of_prefixes(conversation: Conversation, start: str) -> list[str]:
    """Digest `start` with none of the messages, with the first, and so on up to all of them."""
    findings = conversation.findings
    if findings.of_prefixes[:1] != [start]:
        findings.of_prefixes = [start]
    prefixes = findings.of_prefixes
    for at in range(len(prefixes) - 1, len(conversation)):
        calls = [call.fingerprint for call in conversation.wire.calls(conversation[at])]
        prefixes.append(digest(prefixes[-1], of_message(conversation, at), conversation.media(at), *calls))
    return prefixes[: len(conversation) + 1]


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


def of_turn(conversation: Conversation, turn: int) -> tuple[str, ...]:
    """Return each digest that a turn in a request may have had when it was delivered, sorted."""
    known = conversation.findings.of_turns
    if turn in known:
        return known[turn]
    found = tuple(sorted(_of_turn(conversation, turn)))
    # A turn that only refers to its calls is known by its results, of which more may come.
    if conversation.own_calls(turn) or (turn + 1 < len(conversation) and not conversation.results_in(turn + 1)):
        known[turn] = found
    return found


def _of_turn(conversation: Conversation, turn: int) -> set[str]:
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


def framed(parts: Iterable[str]) -> bytes:
    """Encode parts as `digest` does, for `of_framed`. That pays where many digests share many parts."""
    encoded = [part.encode("utf-8", "surrogatepass") for part in parts]
    return b"".join([b"%d:%s" % (len(data), data) for data in encoded])


def of_framed(first: bytes, rest: bytes) -> str:
    """Return the `digest` of the parts in both."""
    hasher = hashlib.sha256(first)
    hasher.update(rest)
    return hasher.hexdigest()[:DIGEST_LENGTH]


def without_spaces(text: str) -> str:
    """Drop all white space, since clients trim and rejoin the text that they send back."""
    return "".join(text.split())


def _of_calls_without_ids(calls: list[Call]) -> str:
    parts = []
    for call in calls:
        parts += [call.name, call.arguments]
    return digest(*parts)
