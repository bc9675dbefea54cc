"""Keeps bulky hidden turns out of the states, so that a step which does not send one does not pay for it.

In a state, such a turn is a `HiddenTurns`, which only says where the log has it. The messages themselves are in a cache
of their own. A decision that reads some which are not there is cut short, and is made again once they have been loaded.
"""

import sys
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

BULKY_BYTES = 2**15
"""The hidden turns of a smaller record stay in the state."""
MAX_CACHED_BYTES = 64 * 2**20


class Address(NamedTuple):
    """Where a log has the event with some hidden turns."""

    trajectory: str
    position: int
    token: str
    event: int


class Content:
    """The messages can be read for as long as anything refers to this, even once the cache has dropped it."""

    def __init__(self, messages: Sequence[str]) -> None:
        self.messages = messages
        self.size = sum(map(sys.getsizeof, messages))


class NotLoaded(Exception):
    def __init__(self, address: Address) -> None:
        super().__init__("hidden turns were read that are not in memory")
        self.address = address


class Contents:
    """A cache that is bounded in bytes, and drops what was read longest ago."""

    def __init__(self) -> None:
        self.size = 0
        self._cached: OrderedDict[Address, Content] = OrderedDict()
        self._alive: WeakValueDictionary[Address, Content] = WeakValueDictionary()

    def add(self, address: Address, messages: Sequence[str]) -> Content:
        content = self._alive.setdefault(address, Content(messages))
        if not content.messages:
            content = self._alive[address] = Content(messages)
        self._renew(address, content)
        return content

    def stand_in(self, address: Address) -> Content:
        """Let turns that cannot be loaded read as none, for as long as the caller holds the result."""
        return self._alive.setdefault(address, Content(()))

    def in_memory(self, addresses: Iterable[Address]) -> list[Content]:
        found = map(self._alive.get, addresses)
        return [content for content in found if content and content.messages]

    def read(self, address: Address) -> Sequence[str]:
        content = self._alive.get(address)
        if content is None:
            raise NotLoaded(address)
        if content.messages:
            self._renew(address, content)
        return content.messages

    def _renew(self, address: Address, content: Content) -> None:
        if address not in self._cached:
            self._cached[address] = content
            self.size += content.size
        self._cached.move_to_end(address)
        while self.size > MAX_CACHED_BYTES:
            _, oldest = self._cached.popitem(last=False)
            self.size -= oldest.size


class HiddenTurns(Sequence[str]):
    """It stands for the messages in `HistoryEdited.hidden`. Reading one may raise NotLoaded."""

    def __init__(self, address: Address, length: int, contents: Contents) -> None:
        self.address = address
        self.length = length
        self.contents = contents

    def __eq__(self, other: object) -> bool:
        return isinstance(other, HiddenTurns) and other.address == self.address

    def __hash__(self) -> int:
        return hash(self.address)

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[str]:
        return iter(self.contents.read(self.address))

    def __getitem__(self, index: Any) -> Any:
        return self.contents.read(self.address)[index]
