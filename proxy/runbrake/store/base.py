"""The interface that every store implements, and the values that cross it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import ClassVar, NamedTuple

from runbrake.core.accounting.budgets import Counter, Level, Slot
from runbrake.core.accounting.ledger import Spend
from runbrake.core.faults import Cause, Fault
from runbrake.store.quotas import Quotas

PATIENCE = 1.5
"""The seconds for which one request waits for the store in all, unless it is in a queue that moves."""
MAX_NOTES = 1000
_DAY = 86400


class StoreError(Fault):
    """The store failed or did not answer. A write that raised this may still have happened."""

    def __init__(self, problem: str) -> None:
        super().__init__(Cause.STORE_FAILED, f"runbrake's store failed: {problem}")
        self.problem = problem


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


class Hold(NamedTuple):
    """An amount that is set aside in shared budgets until its call is settled."""

    key: str
    trajectory: str
    amount: int
    counters: Sequence[Counter]
    check_at: float
    """When to look whether its call was ever admitted."""


class Entry(NamedTuple):
    """A posting, as a store takes it."""

    id: str
    day: str
    account: str
    spend: Spend
    counters: Sequence[str]
    releases: str
    """The key of the hold that this spend replaces."""


class Row(NamedTuple):
    """The encoded summary of a trajectory, as it stood at the time `at`."""

    trajectory: str
    at: float
    expires: float
    data: bytes


def counter_expiry(key: str) -> float:
    """Return when a counter may be deleted. It outlives its period by a day, for calls that were admitted in it."""
    return Slot.from_key(key).ends + _DAY


def ledger_expiry(day: str, keep: float) -> float:
    """Return when a day's ledger may be deleted, which is `keep` seconds after the day has ended."""
    return datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp() + _DAY + keep


class Store(ABC):
    """One tenant's view of a store.

    Every failure is a StoreError. A write to a log, a shared budget or the ledger may safely be repeated.
    """

    shared: ClassVar[bool]
    """Whether replicas on other machines can use it too."""
    quotas: Quotas
    queue_moved_at = -math.inf
    """When the store last answered while all of its connections were taken, by the event loop's clock."""

    # The log

    @abstractmethod
    async def append(self, trajectory: str, head: Head, record: Stored | None, times: Times | None) -> Missed | None:
        """If the log ends at `head`, add the record and set the times, each if it is given, and return None.

        Otherwise change nothing, and return the records that the caller has missed. If the record already follows
        `head`, an earlier try has stored it, and that is a success too.
        """

    @abstractmethod
    async def due(self, now: float, limit: int, everywhere: bool = False) -> list[str]:
        """Return trajectories whose `due` time has come. Without `everywhere`, finding all may take several calls."""

    # The index for inference: under each key, a list of at most MAX_NOTES values, newest first

    @abstractmethod
    async def note(self, entries: Sequence[tuple[str, str]], expires: float) -> None:
        """Add each value under its key. Half a surrogate pair, in either, is stored as a question mark."""

    @abstractmethod
    async def notes(self, key: str, limit: int) -> list[str]:
        """Return the newest values under the key, and leave them there."""

    @abstractmethod
    async def notes_under(self, limits: Mapping[str, int]) -> dict[str, list[str]]:
        """Return so many of the newest values under each of these keys, and leave out the keys that have none.

        Keys that start with the same `{tag}` are read in one command, and `note` writes them in one.
        """

    @abstractmethod
    async def take_note(self, key: str) -> str | None:
        """Remove and return the newest value, which no other caller then gets."""

    # Summaries, one a trajectory

    @abstractmethod
    async def summarise(self, rows: Sequence[Row]) -> None:
        """Replace each trajectory's row, unless the stored one is of a later time."""

    @abstractmethod
    async def summaries(self, seen: dict[int, int], limit: int) -> list[Row]:
        """Return the next rows that were written since the cursor `seen`, and move it on. It starts empty."""

    # The plain counters of the shared budgets, and the ledger

    @abstractmethod
    async def levels(self, keys: Sequence[str]) -> list[Level]:
        """Return how full each of these counters is, and what it has been granted."""

    @abstractmethod
    async def counters(self, limit: int) -> dict[str, Level]:
        """Return the counters whose periods end last, by key, without what they have been granted."""

    @abstractmethod
    async def reserve(self, hold: Hold) -> bool:
        """Take the amount from all of the counters, or from none if one would pass its limit."""

    @abstractmethod
    async def release(self, key: str) -> None:
        """Give a hold's amount back to its counters, if the hold is still there."""

    @abstractmethod
    async def holds_to_check(self, now: float, again_at: float, limit: int) -> dict[str, str]:
        """Return the trajectory of each hold whose `check_at` has come, and move that time to `again_at`."""

    @abstractmethod
    async def post(self, trajectory: str, entries: Sequence[Entry], remember_until: float, keep: float) -> None:
        """Release each entry's hold and, once for each id, add its spend. A day's ledger is kept `keep` seconds."""

    @abstractmethod
    async def ledger(self, day: str) -> dict[str, Spend]:
        """Return the day's spend, by the key of its account."""

    # Upkeep

    @abstractmethod
    async def prune(self, now: float) -> None:
        """Delete some of what has expired."""

    @abstractmethod
    async def ping(self) -> None:
        """Make a small write, to show that the store takes writes."""

    async def risks(self) -> list[str]:
        """Describe each setting of the store that could lose a count."""
        return []

    @abstractmethod
    async def close(self) -> None: ...
