"""Does the work that no request asks for: posts spend, closes idle runs, and clears up after dead processes."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from runbrake import log
from runbrake.core.faults import Fault
from runbrake.store.base import PATIENCE, StoreError
from runbrake.store.journal import Journal

SWEEP_SECONDS = 0.5
SWEEP_BATCH = 500
POST_DELAY = 0.25
"""Spend that no shared budget waits for is posted off the request's path, this much later."""


class Upkeep:
    def __init__(self, journal: Journal, everywhere: bool = False) -> None:
        """A console passes `everywhere`, because it looks after the trajectories of other processes."""
        self._everywhere = everywhere
        self._journal = journal
        self._risks_logged = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Work in the background during the block, and afterwards try once to write what is still in memory."""
        tasks = [asyncio.create_task(self._keep_sweeping()), asyncio.create_task(self._keep_posting())]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            with suppress(StoreError, TimeoutError):
                async with asyncio.timeout(PATIENCE):
                    await self._journal.flush()
                    await self._journal.summaries.flush()
            if self._journal.backlog:
                log.warning("records_lost", records=self._journal.backlog, effect="their holds will be charged in full")

    async def _keep_sweeping(self) -> None:
        while True:
            is_behind = False
            with surviving_errors():
                is_behind = await self.sweep()
            await asyncio.sleep(0 if is_behind else SWEEP_SECONDS)

    async def _keep_posting(self) -> None:
        while True:
            await self._journal.has_postings.wait()
            await asyncio.sleep(POST_DELAY)
            self._journal.has_postings.clear()
            with surviving_errors():
                await self._journal.flush()

    async def sweep(self) -> bool:
        """Do one round of upkeep, and return whether more is due already."""
        journal = self._journal
        store = journal.store
        if journal.health.failing or not self._risks_logged:
            await journal.health.check()
        await journal.flush()
        await journal.summaries.flush()

        now = journal.clock()
        async with journal.health.watch(times=4):
            await self._log_risks()
            due = await store.due(now, SWEEP_BATCH, self._everywhere)
            holds = await store.books.holds_to_check(now, now + journal.settings.lease, SWEEP_BATCH)
            holds |= await store.quotas.holds_to_check(now, now + journal.settings.lease, SWEEP_BATCH)
            await journal.standings.note_loads()

        attended = 0
        for trajectory in {*due, *holds.values()}:
            own_holds = [key for key, owner in holds.items() if owner == trajectory]
            if await self._attend(trajectory, own_holds):
                attended += 1

        async with journal.health.watch():
            await store.prune(now)
        return attended >= SWEEP_BATCH

    async def _attend(self, trajectory: str, holds: Iterable[str]) -> bool:
        """Do what is due for one trajectory, and return whether its log could be read."""
        try:
            state = await self._journal.attend(trajectory)
        except StoreError:
            raise
        except Fault:
            # A log that this release cannot read is left to one that can, or to expire.
            return False

        # A hold with no call in flight was taken by a process that died before it could admit the call.
        for key in holds:
            if key not in state.money.flights and key not in state.calls.grants:
                async with self._journal.health.watch():
                    await self._journal.store.books.release(key)
                    await self._journal.store.quotas.release(key)

        # The embedded store does not yield to the event loop, so requests get their turn here.
        await asyncio.sleep(0)
        return True

    async def _log_risks(self) -> None:
        if not self._risks_logged:
            for risk in await self._journal.store.risks():
                log.warning("store_warning", warning=risk)
            self._risks_logged = True


@contextmanager
def surviving_errors() -> Iterator[None]:
    """Keep a background loop alive, whatever one of its rounds raises."""
    try:
        yield
    except StoreError:
        # `Health` has logged it, and the next round tries again.
        pass
    except Exception:  # noqa: BLE001
        log.logger.exception("internal_error")
