"""The evidence that a request continues a reply which the proxy delivered.

A wrong join could show one user's data to another. So a key covers the whole conversation, or an id that is really
unique, and always the caller's credential.
"""

import hashlib
from functools import cached_property
from typing import NamedTuple

from runbrake.core.types import Call, digest
from runbrake.history.compat import smolagents
from runbrake.history.conversation import Conversation, are_unique, turn_digest

_SHORTEST_PAD = 16
_REPLY_START = 200


class Delivered(NamedTuple):
    """A reply as the agent saw it."""

    calls: list[Call]
    text: str
    id: str = ""


def _squashed(text: str) -> bytes:
    return "".join(text.split()).encode("utf-8", "surrogatepass")


class Lineage:
    def __init__(self, conversation: Conversation, caller: str) -> None:
        self._conversation = conversation
        self._caller = digest(caller, conversation.end_user())

    @cached_property
    def _prefixes(self) -> list[str]:
        """A digest of all that comes before each message, and last of it all."""
        conversation = self._conversation
        found = [digest(self._caller, conversation.parent, conversation.context())]
        for at in range(len(conversation)):
            calls = (call.fingerprint for call in conversation.wire.calls(conversation[at]))
            found.append(digest(found[-1], conversation.message_digest(at), conversation.media(at), *calls))
        return found

    @property
    def request(self) -> str:
        return self._prefixes[-1]

    def _by_id(self, turn: int, calls: list[Call]) -> list[str]:
        """This key survives a system prompt that changes, and early turns that are dropped."""
        if not are_unique(calls):
            return []
        return [
            digest(
                self._caller, self._conversation.previous_digest(turn), *(call.id + call.fingerprint for call in calls)
            )
        ]

    def of_reply(self, reply_id: str) -> str:
        return digest(self._caller, "reply", reply_id)

    def continues(self) -> list[list[str]]:
        """The keys under which this request's last turn may have been offered, by strength of evidence."""
        conversation = self._conversation
        if link := conversation.parent or conversation.thread():
            return [[self.of_reply(link)]]
        if (turn := conversation.last_turn) is None:
            return []
        whole = [digest(self._prefixes[turn], each) for each in sorted(conversation.turn_digests(turn))]
        return [whole, self._by_id(turn, conversation.wire.calls(conversation[turn]))]

    @property
    def may_branch(self) -> bool:
        """Whether a second request may continue the same turn. Many conversations open with one stock exchange."""
        conversation, turn = self._conversation, self._conversation.last_turn
        if conversation.thread() or conversation.parent or turn is None:
            return bool(conversation.thread() or conversation.parent_results())
        message, wire = conversation[turn], conversation.wire
        return (
            next(conversation.turns()) < turn or are_unique(conversation.calls_at(turn)) or wire.has_thinking(message)
        )

    def offers(self, reply: Delivered) -> list[str]:
        keys = [
            digest(self.request, turn_digest(reply.calls, reply.text)),
            *self._by_id(len(self._conversation), reply.calls),
        ]
        return keys + [self.of_reply(link) for link in (reply.id, self._conversation.thread()) if link]

    # A scratchpad is one message that grows. Where the last request ended is not known, so candidates are filed by
    # their first 4^n bytes, each as its length and its digest.

    @cached_property
    def _pad(self) -> bytes | None:
        pad = self._conversation.scratchpad()
        return None if pad is None else _squashed(pad)

    def _shelves(self, pad: bytes) -> list[str]:
        before = digest(self._prefixes[-2], self._conversation.media(len(self._conversation) - 1))
        sizes = [size for power in range(16) if (size := _SHORTEST_PAD * 4**power) <= len(pad)]
        return [digest(before, "pad", pad[:size]) for size in sizes]

    def pad_offer(self, reply: Delivered) -> tuple[str, str] | None:
        """A shelf, and the entry for it."""
        start = _squashed(reply.text.strip().partition("\n")[0])[:_REPLY_START]
        if reply.calls:
            start = smolagents.after_a_failed_call(self._pad or b"")
        if self._pad is None or not start or not (shelves := self._shelves(pad := self._pad + start)):
            return None
        return shelves[-1], f"{len(pad)} {hashlib.sha256(pad).hexdigest()[:24]}"

    def pad_shelves(self) -> list[str]:
        return self._shelves(self._pad) if self._pad else []

    def pad_continues(self, shelf: str, entries: list[str]) -> list[list[str]]:
        """The key of the longest entry that this request's pad extends."""
        pad, hasher, done, found = self._pad or b"", hashlib.sha256(), 0, []
        for length, entry in sorted((int(entry.partition(" ")[0]), entry) for entry in set(entries)):
            if length < len(pad):
                hasher.update(pad[done:length])
                done = length
                if entry.endswith(hasher.hexdigest()[:24]):
                    found = [[digest(shelf, entry)]]
        return found
