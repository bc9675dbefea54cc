"""Puts each trajectory in the metrics exactly once.

On a shared store a pod may end before it is scraped. So there a trajectory is counted at a scrape, by the first process
that marks it in its log: the one that ended it, or the console.
"""

import asyncio
from contextlib import suppress
from itertools import islice

from runbrake.bounded import BoundedMap
from runbrake.core.events import Reported
from runbrake.core.faults import Fault
from runbrake.core.transaction import Transaction
from runbrake.store.base import StoreError
from runbrake.store.catalog import Catalog, Filter
from runbrake.store.journal import Journal

MAX_WAITING = 10_000
"""The most trajectories that wait for a scrape. Past it, the oldest are left to the console."""
SCRAPE_SECONDS = 3
_AT_ONCE = 20


def _mark_reported(transaction: Transaction) -> None:
    status = transaction.state.status
    if status.tally and not status.reported:
        transaction.add(Reported())


class Unreported:
    """The trajectories that have ended, and that wait for a scrape to be counted."""

    def __init__(self) -> None:
        self._waiting: BoundedMap[str, None] = BoundedMap(MAX_WAITING)

    def add(self, trajectory: str) -> None:
        if trajectory not in self._waiting:
            self._waiting.put(trajectory, None)

    async def claim(self, journal: Journal, catalog: Catalog | None) -> None:
        """Mark each waiting trajectory as reported. The `Reporter` counts those that this process marks first.

        A console passes its catalog, to claim what other processes have left too. Whatever does not fit in the time
        waits for the next scrape.
        """
        with suppress(TimeoutError, StoreError):
            async with asyncio.timeout(SCRAPE_SECONDS):
                if catalog:
                    for summary in await catalog.page(Filter(unreported=True), "last", None, MAX_WAITING):
                        self.add(summary.id)
                while self._waiting and not journal.health.failing:
                    batch = list(islice(self._waiting, _AT_ONCE))
                    await asyncio.gather(*(self._claim_one(journal, trajectory) for trajectory in batch))

    async def _claim_one(self, journal: Journal, trajectory: str) -> None:
        try:
            await journal.decide(trajectory, _mark_reported)
        except StoreError:
            return
        except Fault:
            # This release cannot read the log, so another try would not help.
            pass
        self._waiting.pop(trajectory, None)
