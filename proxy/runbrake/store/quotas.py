"""The interface of the part of a store that older releases never read: quotas, grants, facts and users' spend.

A quota is a set of parts, each with the time at which it no longer counts. There may be millions of quotas, so none is
found by a scan. Each budget has a **board** with its fullest counters.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from runbrake.core.accounting.budgets import Level, Slot
from runbrake.core.accounting.ledger import Spend
from runbrake.core.types import stored_key

BOARD_SIZE = 1000
GRACE = 600
"""The seconds for which a store keeps a part that no longer counts, in case its own clock is ahead."""
LEDGER_PAGE = 2000
GRANTS_LISTED = 20
MAX_GRANT_ENDS = 200
"""The most grants in force of a counter in a sliding window. Those of a calendar period count as one."""
MAX_GRANTED = 2 * 10**18
"""The most that grants may add to one counter. It keeps every sum within 64 bits."""


class QuotaEntry(NamedTuple):
    """A posting, as far as it concerns this part of the store."""

    id: str
    releases: str
    amount: int
    slots: Sequence[Slot]
    day: str
    account: str
    """The key of a row in the day's ledger by user, or nothing."""
    spend: Spend


class NewGrant(NamedTuple):
    """A rise in the limit of a counter of either kind. Each reading of the counter's level includes it until `ends`."""

    budget: str
    counter: str
    amount: int
    ends: float
    record: str
    """What people are shown of it."""
    receipt_key: str
    receipt: str
    receipt_expires: float


class Board(NamedTuple):
    key: str
    expires: float


def board_of(slot: Slot) -> Board:
    """Return the board of a slot's budget and period. A window gets a new one each time that it has slid its length."""
    ends = slot.ends
    if slot.window:
        ends = (int(ends) // slot.window + 1) * slot.window
    return Board(stored_key((ends, slot.budget, slot.per, sorted(slot.by), slot.of_tools)), ends + GRACE)


class Quotas(ABC):
    """Every failure is a StoreError, and every write may safely be repeated."""

    @abstractmethod
    async def levels(self, counters: Sequence[str], now: float) -> list[Level]:
        """Return how full each of these counters is."""

    @abstractmethod
    async def fullest(self, board: str) -> list[str]:
        """Return the BOARD_SIZE counters on a board that had used most when they last changed."""

    @abstractmethod
    async def release(self, key: str) -> None:
        """Give a hold's amount back to its counters, if the hold is still there."""

    @abstractmethod
    async def holds_to_check(self, now: float, again_at: float, limit: int) -> dict[str, str]:
        """Return the trajectory of each hold whose `check_at` has come, and move that time to `again_at`."""

    @abstractmethod
    async def post(
        self, trajectory: str, entries: Sequence[QuotaEntry], now: float, remember_until: float, keep: float
    ) -> None:
        """Release each entry's hold and, once for each id, add its amounts. A day's ledger is kept `keep` seconds."""

    @abstractmethod
    async def ledger_page(self, day: str, cursor: str) -> tuple[Mapping[str, Spend], str]:
        """Return part of a day's spend by user, and the next cursor. The first and the last cursor are empty."""

    @abstractmethod
    async def set_fact(self, key: str, value: str, expires: float, replace: bool) -> None:
        """Store a text, such as one about a budget. Without `replace`, one that is there already stands."""

    @abstractmethod
    async def facts(self, keys: Sequence[str]) -> list[str | None]:
        """Return the text under each key."""

    @abstractmethod
    async def fact_unless(self, key: str, start: str) -> str | None:
        """Return the text under the key, or "" if there is none. Spare sending it, and return None, if it starts so."""

    @abstractmethod
    async def swap_fact(self, key: str, old: str, new: str, expires: float) -> bool:
        """Replace the text if it is still `old`, which is "" for none. Return whether it is now `new`."""

    @abstractmethod
    async def grant(self, grant: NewGrant, now: float) -> str | None:
        """Raise a counter's limit, unless the receipt's key is taken, and return the receipt that is under that key.

        Return None, and change nothing, if the counter would pass MAX_GRANTED or MAX_GRANT_ENDS.
        """

    @abstractmethod
    async def granted_counters(self, budget: str, now: float, limit: int) -> list[str]:
        """Return those of a budget's counters whose grants end last."""

    @abstractmethod
    async def grant_records(self, counters: Sequence[str]) -> list[list[str]]:
        """Return the GRANTS_LISTED latest records of each counter, newest first. Some may have ended."""
