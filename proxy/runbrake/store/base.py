"""What every store does."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from runbrake.core.faults import Cause, Fault

PATIENCE = 1.5
"""Seconds that one request waits for the store in all."""


class StoreError(Fault):
    def __init__(self, problem: str) -> None:
        super().__init__(Cause.STORE_FAILED, f"runbrake's store failed: {problem}")
        self.problem = problem


class Head(NamedTuple):
    """The end of a log. The token tells it from a log of the same length that was lost and written anew."""

    length: int = 0
    token: str = ""


class Stored(NamedTuple):
    token: str
    """Unique to the record, so that an append whose answer was lost can be recognised."""
    data: bytes


class Missed(NamedTuple):
    """The records from `start` on. `start` is the caller's length, or 0 if the log is not the one that it knew."""

    start: int
    records: list[Stored]


class Times(NamedTuple):
    due: float | None
    """When the trajectory next needs attention without a request."""
    expires: float


class Store(ABC):
    """One tenant's view of a store. Every method raises StoreError if the store fails."""

    @abstractmethod
    async def append(self, trajectory: str, head: Head, record: Stored | None, times: Times | None) -> Missed | None:
        """If the log ends at `head`: adds the record and sets the times, each if given. Else returns what it missed."""

    @abstractmethod
    async def due(self, now: float, limit: int) -> list[str]:
        """Trajectories whose `due` time has come."""

    @abstractmethod
    async def prune(self, now: float) -> None:
        """Deletes some of what has expired."""

    @abstractmethod
    async def ping(self) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...
