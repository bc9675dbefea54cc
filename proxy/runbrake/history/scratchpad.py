"""History edits for an agent that keeps its whole run in one message, which grows at its end."""

from collections.abc import Iterable

from runbrake.core.events import Inserted
from runbrake.core.types import clean, digest
from runbrake.formats.documents import Json
from runbrake.history.conversation import Conversation


def _pad(conversation: Conversation) -> str | None:
    """An insertion rewrites the message as plain text, so one with media is left alone."""
    pad = conversation.scratchpad()
    return None if pad is None or conversation.media(len(conversation) - 1) else pad


def insertion(conversation: Conversation, text: str, before: str = "") -> Inserted | None:
    """Text for the place where the pad now ends. It applies once `before`, a reply, follows there."""
    pad = _pad(conversation)
    if pad is None:
        return None
    pad = pad.rstrip()
    return Inserted(len(pad), digest(pad), clean(before.strip().partition("\n")[0][:80]), clean(text))


def applied(conversation: Conversation, insertions: Iterable[Inserted]) -> list[Inserted]:
    pad = _pad(conversation) or ""
    return [
        each
        for each in insertions
        if len(pad) >= each.offset
        and pad[each.offset : each.offset + 200].lstrip().startswith(each.before)
        and digest(pad[: each.offset]) == each.prefix
    ]


def restore(conversation: Conversation, insertions: Iterable[Inserted]) -> Json | None:
    """The last message with its insertions, if it has any."""
    found = sorted(applied(conversation, insertions), key=lambda each: (each.offset, bool(each.before)), reverse=True)
    if not found:
        return None
    pad = conversation.text(len(conversation) - 1)
    for each in found:
        pad = pad[: each.offset] + each.text + pad[each.offset :]
    return conversation.wire.user_message(pad)
