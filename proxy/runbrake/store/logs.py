"""The interface of the part of a store that has the trajectories' logs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from enum import IntEnum
from typing import NamedTuple

PAGE_BYTES = 2**19
"""The most of a log or a snapshot that crosses the network in one command."""
FIRST_PAGE_BYTES = 2**16
"""The most that an append brings back. It is small, because any number of appends may be under way."""

Pace = Callable[[], AbstractAsyncContextManager[None]]
"""A store enters this around each command of a long transfer, so that each has the store's patience to itself."""


class Head(NamedTuple):
    """The end of a log. The token tells it from a log of the same length that was lost and written anew."""

    length: int = 0
    token: str = ""


class Stored(NamedTuple):
    """One encoded record of a log."""

    token: str
    """It is unique to the record, so that an append whose answer was lost can be recognised."""
    data: bytes


class Missed(NamedTuple):
    """The next records from `start` on. `start` is the caller's length, or 0 if the log is not the one that it knew."""

    start: int
    records: list[Stored]
    left: int = 0
    """How many more records follow these."""
    must_wait: bool = False
    """It is another process's turn to append."""


class Turns(IntEnum):
    """How an append treats the queue of processes that want the same log.

    Without the queue, the process nearest to the store would win every race. No count depends on it.
    """

    IGNORE = 0
    RESPECT = 1
    """A record is not added ahead of those in the queue, and the caller joins any queue that there is."""
    DEMAND = 2
    """A caller that loses also starts a queue."""


class Times(NamedTuple):
    due: float | None
    """When the trajectory next needs attention without a request."""
    expires: float


class Logs(ABC):
    """Every failure is a StoreError, and every write may safely be repeated."""

    @abstractmethod
    async def append(
        self, trajectory: str, head: Head, record: Stored | None, times: Times | None, turns: Turns = Turns.IGNORE
    ) -> Missed | None:
        """If the log ends at `head`, add the record and set the times, each if it is given, and return None.

        Otherwise change nothing, and return the first of the records that the caller has missed. If the record already
        follows `head`, an earlier try has stored it, and that is a success too.
        """

    async def ask_for_turn(self, trajectory: str, head: Head) -> Missed:
        """Keep the caller's place in the queue, and return what it has missed and whether it must still wait."""
        return Missed(head.length, [])

    async def stage(self, trajectory: str, record: Stored, pace: Pace) -> Stored:
        """Carry a record of more than a page to the store, and return what one `append` is to be given for it."""
        return record

    @abstractmethod
    async def read(self, trajectory: str, head: Head, pace: Pace) -> Missed:
        """Return a page of the records after `head`. It has at least one, however large, if there is any."""

    @abstractmethod
    async def record_at(self, trajectory: str, position: int, pace: Pace) -> Stored | None:
        """Return one record, if the log has so many. The first is at 0."""

    @abstractmethod
    async def keep_snapshot(self, trajectory: str, data: bytes, pace: Pace) -> None:
        """Replace the log's snapshot, which expires with it. Do nothing if there is no such log."""

    @abstractmethod
    async def snapshot(self, trajectory: str, pace: Pace) -> bytes:
        """Return the log's snapshot, or nothing. One that is replaced meanwhile may come back damaged."""
