"""The splicing of a stream whose reply is a list of numbered blocks, as in Anthropic's format and in Converse."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from typing import ClassVar, Generic, NamedTuple, Protocol, TypeVar

from runbrake.formats.documents import Json
from runbrake.formats.splicer import Splicer, StreamRules


class _Framed(Protocol):
    @property
    def raw(self) -> bytes: ...
    def with_data(self, value: object) -> bytes: ...


E = TypeVar("E", bound=_Framed)


class Queued(NamedTuple, Generic[E]):
    event: E
    document: Json
    block: int | None
    """The position of the block that the event is about, if it is about one."""


class BlockSplicer(Splicer, Generic[E]):
    """Holds events back, drops the blocks of refused calls, and numbers the others on from those the client has."""

    INDEX: ClassVar[str]
    """The field of an event that has its block's index."""

    def __init__(self, rules: StreamRules) -> None:
        super().__init__(rules)
        self._blocks_sent = 0
        self._start_round()

    def _start_round(self) -> None:
        self._queue: list[Queued[E]] = []
        self._client_indexes: dict[int, int] = {}
        self._held = False

    @property
    def holding(self) -> bool:
        return bool(self._queue)

    def deliver(self, refused: Collection[int]) -> bytes:
        return self._flush([block for at, block in enumerate(self._calls) if at in refused], delivers=True)

    def _withhold(self) -> bytes:
        return self._flush(self._calls, delivers=False)

    def _queue_or_pass(self, queued: Queued[E]) -> bytes:
        if self._held or self.holds_all:
            self._queue.append(queued)
            return b""
        return self._render(queued, (), delivers=True)

    def _flush(self, dropped: Collection[int], delivers: bool) -> bytes:
        queue, self._queue = self._queue, []
        return b"".join(self._render(queued, dropped, delivers) for queued in queue)

    def _render(self, queued: Queued[E], dropped: Collection[int], delivers: bool) -> bytes:
        """Return an event as the client gets it. Unless `delivers`, another round follows, so nothing may end here."""
        event, document, block = queued
        if block is None:
            return self._render_message_event(event, document, dropped, delivers)
        if block in dropped:
            return b""
        index = self._client_index(block, document)
        if (self.round or dropped) and index != document.get(self.INDEX):
            return event.with_data(document | {self.INDEX: index})
        return event.raw

    def _client_index(self, block: int, document: Json) -> int:
        if block not in self._client_indexes:
            self._client_indexes[block] = self._blocks_sent
            self._blocks_sent += 1
        return self._client_indexes[block]

    @property
    def _has_opened(self) -> bool:
        """Say whether the client has the first round's opening event. It has not if all of that round was held."""
        return self.round > 0 and not self.holds_all

    def _loses_every_call(self, dropped: Collection[int]) -> bool:
        return bool(dropped) and len(dropped) == len(self._calls)

    # What each format fills in

    @property
    @abstractmethod
    def _calls(self) -> Sequence[int]:
        """Return the positions of the blocks that are calls."""

    @abstractmethod
    def _render_message_event(self, event: E, document: Json, dropped: Collection[int], delivers: bool) -> bytes:
        """Do as `_render` does, for an event that is about no block."""
