"""What every store does."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import ClassVar, NamedTuple

from runbrake.core.accounting.budgets import Counter, Level, Slot
from runbrake.core.accounting.ledger import Spend
from runbrake.core.faults import Cause, Fault

PATIENCE = 1.5
"""Seconds that one request waits for the store in all."""
MAX_NOTES = 1000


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


class Hold(NamedTuple):
    key: str
    trajectory: str
    amount: int
    counters: Sequence[Counter]
    check_at: float
    """When to look whether its call was ever admitted."""


class Entry(NamedTuple):
    """A posting, as the books store it."""

    id: str
    day: str
    account: str
    spend: Spend
    counters: Sequence[str]
    releases: str


class Row(NamedTuple):
    trajectory: str
    at: float
    expires: float
    data: bytes


def counter_expiry(key: str) -> float:
    """A counter outlives its period by a day, for calls that were admitted before the end."""
    return Slot.from_key(key).ends + 86400


class Store(ABC):
    """One tenant's view of a store. A write to a log or the books may be repeated. Every failure is a StoreError."""

    shared: ClassVar[bool]
    """Whether replicas on other machines can use it too."""

    # The log

    @abstractmethod
    async def append(self, trajectory: str, head: Head, record: Stored | None, times: Times | None) -> Missed | None:
        """If the log ends at `head`: adds the record and sets the times, each if given. Else returns what it missed.

        If the record already follows `head`, that is a success too.
        """

    @abstractmethod
    async def due(self, now: float, limit: int, everywhere: bool = False) -> list[str]:
        """Trajectories whose `due` time has come. Without `everywhere`, finding all may take several calls."""

    # The index for inference: under each key, a list of at most MAX_NOTES values, newest first

    @abstractmethod
    async def note(self, entries: Sequence[tuple[str, str]], expires: float) -> None: ...

    @abstractmethod
    async def notes(self, key: str, limit: int) -> list[str]: ...

    @abstractmethod
    async def take_note(self, key: str) -> str | None:
        """Removes and returns the newest value, which no other caller then gets."""

    # Summaries, one a trajectory

    @abstractmethod
    async def summarise(self, rows: Sequence[Row]) -> None:
        """Each replaces its trajectory's row, unless that is of a later time."""

    @abstractmethod
    async def summaries(self, seen: dict[int, int], limit: int) -> list[Row]:
        """The next rows that were written since `seen`, which starts empty and is moved on."""

    # The books

    @abstractmethod
    async def levels(self, keys: Sequence[str]) -> list[Level]: ...

    @abstractmethod
    async def counters(self, limit: int) -> dict[str, Level]:
        """The counters that end last."""

    @abstractmethod
    async def reserve(self, hold: Hold) -> bool:
        """Takes the amount from all of the counters, or from none if one would pass its limit."""

    @abstractmethod
    async def release(self, key: str) -> None: ...

    @abstractmethod
    async def holds_to_check(self, now: float, again_at: float, limit: int) -> dict[str, str]:
        """The trajectory of each hold whose `check_at` has come, which then moves to `again_at`."""

    @abstractmethod
    async def post(self, trajectory: str, entries: Sequence[Entry], remember_until: float, keep: float) -> None:
        """Releases each entry's hold and, once for each id, adds its spend. A day's ledger is kept `keep` seconds."""

    @abstractmethod
    async def ledger(self, day: str) -> dict[str, Spend]: ...

    # Upkeep

    @abstractmethod
    async def prune(self, now: float) -> None:
        """Deletes some of what has expired."""

    @abstractmethod
    async def ping(self) -> None: ...

    async def risks(self) -> list[str]:
        """Settings of the store that could lose a count."""
        return []

    @abstractmethod
    async def close(self) -> None: ...


def ledger_expiry(day: str, keep: float) -> float:
    return datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp() + 86400 + keep
