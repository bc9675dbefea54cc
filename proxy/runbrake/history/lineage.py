"""The evidence that a request continues a reply which the proxy delivered.

When a reply is delivered, its trajectory is filed in the store under some keys: the reply is *offered*. A request that
holds that reply as its last turn works out the same keys, and so finds the trajectory. This module makes the keys for
both sides, and the relay does the filing.

A wrong join could show one user's data to another. So a key covers the whole conversation, or an id that is really
unique, and always the caller's credential.
"""

import hashlib
from functools import cached_property
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from runbrake.core.types import DIGEST_LENGTH, Call, digest
from runbrake.formats.documents import canonical
from runbrake.history import digests
from runbrake.history.compat import smolagents, think_tags
from runbrake.history.conversation import MAX_FOREIGN_TURNS, Conversation, are_unique, random_runs

_BUCKET_SIZES = tuple(16 * 4**power for power in range(16))
"""The lengths, in bytes, of the prefixes by which scratchpads are filed."""
_REPLY_START = 200
"""How many bytes of a reply's first line are expected in the next scratchpad."""
_LONGEST_GREETING = 64
_MAX_ITEM_IDS = 4
"""So many of the last ids in a request are looked up."""


class Delivered(Struct, frozen=True):
    """A reply as the agent saw it."""

    calls: list[Call]
    text: str
    id: str = ""
    item_id: str = ""
    """The last of its `Format.item_ids`."""


class Lineage:
    """The keys of one request: those that it looks for, and those under which its reply is offered."""

    def __init__(self, conversation: Conversation, caller: str) -> None:
        self._conversation = conversation
        self.caller = digest(caller, canonical(conversation.body.end_user_fields()))

    @cached_property
    def _prefixes(self) -> list[str]:
        """Item n is a digest of all that comes before message n, and the last item covers the whole request."""
        conversation = self._conversation
        start = digest(self.caller, conversation.parent, digest(*conversation.instructions()))
        return digests.of_prefixes(conversation, start)

    @property
    def request(self) -> str:
        """Return a digest of the caller and the whole request."""
        return self._prefixes[-1]

    def offers(self, reply: Delivered) -> list[str]:
        """Return the keys under which to offer the reply to this request."""
        by_call_ids = self._by_call_ids(len(self._conversation), reply.calls)
        keys = [self._by_history(reply), *by_call_ids, *self._by_links(reply), *self._as_one_turn(reply)]
        # Many conversations may start from one stored first answer, id and all.
        if reply.calls or self._conversation.last_turn is not None or self._conversation.parent:
            keys += self._by_item_ids([reply.item_id])
        answer = think_tags.answer_in(reply.text)
        if answer != reply.text and not reply.calls:
            keys.append(self._by_history(replace(reply, text=answer)))
        return keys

    def fewest_offers(self, reply: Delivered) -> list[str]:
        """Return enough of those keys to find the reply. Where the calls' ids will do, the history is not read."""
        by_turn = self._by_call_ids(len(self._conversation), reply.calls) or [self._by_history(reply)]
        return by_turn + self._by_links(reply)

    def _by_history(self, reply: Delivered) -> str:
        return digest(self.request, digests.of_reply(reply.calls, reply.text))

    def _as_one_turn(self, reply: Delivered) -> list[str]:
        """Return the keys for a reply that goes on from a prefill or a paused turn, which a client may join it to."""
        conversation = self._conversation
        turn = conversation.last_turn
        if turn is None or turn < len(conversation) - 1:
            return []
        calls = conversation.own_calls(turn) + reply.calls
        whole = digests.of_reply(calls, conversation.text(turn) + reply.text)
        return [digest(self._prefixes[turn], whole), *self._by_call_ids(turn, calls)]

    def _by_links(self, reply: Delivered) -> list[str]:
        return [self.of_reply(link) for link in (reply.id, self._conversation.thread()) if link]

    def continues(self) -> list[list[str]]:
        """Return the keys under which this request's last turn may have been offered, the strongest group first."""
        conversation = self._conversation
        link = conversation.parent or conversation.thread()
        if link:
            return [[self.of_reply(link)]]
        turn = conversation.last_turn
        groups = [] if turn is None else self._of_turn(turn)
        # A client may rename the calls or change its instructions, and a compacted history has no turn at all.
        latest = range(turn or 0, len(conversation))
        item_ids = [each for at in latest for each in conversation.wire.item_ids(conversation[at])]
        by_item_ids = self._by_item_ids(item_ids[-_MAX_ITEM_IDS:])
        if by_item_ids:
            groups.append(by_item_ids)
        return groups

    def continues_earlier(self) -> list[str]:
        """Return the keys to look for if the client wrote the last turn itself, the latest first."""
        conversation = self._conversation
        if conversation.parent or conversation.thread() or conversation.last_turn is None:
            return []
        keys = [self.of_a_failure(conversation.last_turn)]
        for turn in islice(conversation.turns_backwards(), 1, MAX_FOREIGN_TURNS + 1):
            if not self._may_be_stock(turn):
                keys += [key for group in self._of_turn(turn) for key in group]
        return keys

    def of_a_failure(self, length: int = -1) -> str:
        """Return the key for a request of so many messages that failed. A client may make a turn out of its error."""
        return digest(self._prefixes[length], "failure")

    def _may_be_stock(self, turn: int) -> bool:
        """Tell whether a turn may be the greeting of any conversation, which its user has since answered."""
        conversation = self._conversation
        if conversation.calls_at(turn) or len(conversation.text(turn)) > _LONGEST_GREETING:
            return False
        return turn == next(conversation.turns()) and conversation.role(turn + 1) == "user"

    def _of_turn(self, turn: int) -> list[list[str]]:
        conversation = self._conversation
        by_history = [digest(self._prefixes[turn], each) for each in sorted(digests.of_turn(conversation, turn))]
        by_call_ids = self._by_call_ids(turn, conversation.wire.calls(conversation[turn]))
        return [by_history, by_call_ids]

    def _by_item_ids(self, ids: list[str]) -> list[str]:
        return [digest(self.caller, "item", each) for each in ids if random_runs(each)]

    def of_reply(self, reply_id: str) -> str:
        """Return the key for a reply or a thread that the provider keeps under this id."""
        return digest(self.caller, "reply", reply_id)

    def _by_call_ids(self, turn: int, calls: list[Call]) -> list[str]:
        """Return a key that survives a changed system prompt and dropped turns, if the calls' ids are unique."""
        if not are_unique(calls):
            return []
        previous = digests.of_previous(self._conversation, turn)
        return [digest(self.caller, previous, *(call.id + call.fingerprint for call in calls))]

    @property
    def may_branch(self) -> bool:
        """Tell whether this request may join a trajectory although another has already continued the same turn.

        Many unrelated conversations open with one stock exchange. So there must be something that only one run has.
        """
        conversation = self._conversation
        if conversation.thread():
            return True
        turn = conversation.last_turn
        if conversation.parent or turn is None:
            return bool(conversation.parent_results())
        has_earlier_turns = next(conversation.turns()) < turn
        return (
            has_earlier_turns
            or are_unique(conversation.calls_at(turn))
            or conversation.wire.has_thinking(conversation[turn])
        )

    # A scratchpad has no last turn: the next request is this one's text, then the reply, then more. It does not show
    # where this one ended, so it cannot work out one key. Instead, what it should start with is filed as an entry,
    # "LENGTH DIGEST", in a bucket that is named after a shorter prefix of a standard size. The next request reads the
    # bucket for each standard size, and tries the entries there against its own text.

    def scratchpad_offer(self, reply: Delivered) -> tuple[str, str] | None:
        """Return the bucket and the entry under which to offer the reply, if this request may have a scratchpad."""
        if self._scratchpad is None:
            return None
        if reply.calls:
            continuation = smolagents.after_a_failed_call(self._scratchpad)
        else:
            first_line = reply.text.strip().partition("\n")[0]
            continuation = _comparable(first_line)[:_REPLY_START]
        if not continuation:
            return None

        expected = self._scratchpad + continuation
        buckets = self._buckets(expected)
        if not buckets:
            return None
        return buckets[-1], f"{len(expected)} {hashlib.sha256(expected).hexdigest()[:DIGEST_LENGTH]}"

    def scratchpad_buckets(self) -> list[str]:
        """Return the buckets that may hold an entry which this request's scratchpad extends, the shortest first."""
        if not self._scratchpad:
            return []
        return self._buckets(self._scratchpad)

    def scratchpad_continues(self, bucket: str, entries: list[str]) -> list[list[str]]:
        """Return the key of the longest entry that this request's scratchpad extends, in the form of `continues`."""
        scratchpad = self._scratchpad or b""
        by_length = sorted((int(entry.partition(" ")[0]), entry) for entry in set(entries))

        # Taking the entries from short to long lets one pass over the text serve them all.
        hasher = hashlib.sha256()
        hashed = 0
        keys = []
        for length, entry in by_length:
            if length >= len(scratchpad):
                break
            hasher.update(scratchpad[hashed:length])
            hashed = length
            if entry.endswith(hasher.hexdigest()[:DIGEST_LENGTH]):
                keys = [[digest(bucket, entry)]]
        return keys

    @cached_property
    def _scratchpad(self) -> bytes | None:
        text = self._conversation.scratchpad()
        return None if text is None else _comparable(text)

    def _buckets(self, scratchpad: bytes) -> list[str]:
        last = len(self._conversation) - 1
        surroundings = digest(self._prefixes[last], self._conversation.media(last))
        return [digest(surroundings, "pad", scratchpad[:size]) for size in _BUCKET_SIZES if size <= len(scratchpad)]


def _comparable(text: str) -> bytes:
    return digests.without_spaces(text).encode("utf-8", "surrogatepass")
