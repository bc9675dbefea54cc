"""The interface of the part of a store that has the trajectories' logs."""

from abc import ABC, abstractmethod
from typing import NamedTuple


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
    """The records from `start` on. `start` is the caller's length, or 0 if the log is not the one that it knew."""

    start: int
    records: list[Stored]


class Times(NamedTuple):
    due: float | None
    """When the trajectory next needs attention without a request."""
    expires: float


class Logs(ABC):
    """Every failure is a StoreError, and every write may safely be repeated."""

    @abstractmethod
    async def append(self, trajectory: str, head: Head, record: Stored | None, times: Times | None) -> Missed | None:
        """If the log ends at `head`, add the record and set the times, each if it is given, and return None.

        Otherwise change nothing, and return the records that the caller has missed. If the record already follows
        `head`, an earlier try has stored it, and that is a success too.
        """
