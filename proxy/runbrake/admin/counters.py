"""Puts each trajectory in the metrics exactly once.

On a shared store a pod may end before it is scraped. So there a trajectory is counted at a scrape, by the first process
that marks it in its log: the one that ended it, or the console.
"""

import asyncio
from contextlib import suppress
from itertools import islice

from runbrake.core.events import Reported
from runbrake.core.faults import Fault
from runbrake.core.transaction import Transaction
from runbrake.store.base import StoreError
from runbrake.store.catalog import Catalog, Filter
from runbrake.store.journal import Journal

MAX_WAITING = 10_000
"""Past it, the oldest are left to the console."""
SCRAPE_SECONDS = 3
_AT_ONCE = 20


def _claim(transaction: Transaction) -> None:
    if transaction.state.status.tally and not transaction.state.status.reported:
        transaction.add(Reported())


class Tallies:
    def __init__(self) -> None:
        self._waiting: dict[str, None] = {}

    def add(self, trajectory: str) -> None:
        self._waiting[trajectory] = None
        if len(self._waiting) > MAX_WAITING:
            del self._waiting[next(iter(self._waiting))]

    async def claim(self, journal: Journal, of_others: Catalog | None) -> None:
        """What does not fit in the time is left for the next scrape."""

        async def one(trajectory: str) -> None:
            try:
                await journal.decide(trajectory, _claim)
            except StoreError:
                return
            except Fault:
                pass  # a log that this release cannot read
            self._waiting.pop(trajectory, None)

        with suppress(TimeoutError, StoreError):
            async with asyncio.timeout(SCRAPE_SECONDS):
                for each in (
                    await of_others.page(Filter(unreported=True), "last", None, MAX_WAITING) if of_others else ()
                ):
                    self.add(each.id)
                while self._waiting and not journal.health.failing:
                    await asyncio.gather(*map(one, list(islice(self._waiting, _AT_ONCE))))
