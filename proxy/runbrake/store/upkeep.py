"""What no request asks for: posting spend, closing idle trajectories, and clearing up after dead processes."""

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
        """`everywhere` is for a console, which looks after the trajectories of others."""
        self._everywhere = everywhere
        self._journal = journal
        self._risks_told = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(self._keep_sweeping()), asyncio.create_task(self._keep_posting())]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            with suppress(StoreError, TimeoutError):
                async with asyncio.timeout(PATIENCE):
                    await self._journal.pay_up()
                    await self._journal.summarise()
            if self._journal.backlog:
                log.warning("records_lost", records=self._journal.backlog, effect="their holds will be charged in full")

    async def _keep_sweeping(self) -> None:
        while True:
            is_behind = False
            with _outliving_errors():
                is_behind = await self.sweep()
            await asyncio.sleep(0 if is_behind else SWEEP_SECONDS)

    async def _keep_posting(self) -> None:
        while True:
            await self._journal.has_postings.wait()
            await asyncio.sleep(POST_DELAY)
            self._journal.has_postings.clear()
            with _outliving_errors():
                await self._journal.pay_up()

    async def sweep(self) -> bool:
        """Returns whether more is due."""
        journal, store = self._journal, self._journal.store
        if journal.health.failing or not self._risks_told:
            await journal.health.check()
        await journal.pay_up()
        await journal.summarise()
        now = journal.clock()
        async with journal.health.watch(times=4):
            await self._tell_risks()
            due = await store.due(now, SWEEP_BATCH, self._everywhere)
            holds = await store.holds_to_check(now, now + journal.settings.lease, SWEEP_BATCH)
        attended = 0
        for trajectory in {*due, *holds.values()}:
            attended += await self._attend(trajectory, [key for key, owner in holds.items() if owner == trajectory])
        async with journal.health.watch():
            await store.prune(now)
        return attended >= SWEEP_BATCH

    async def _attend(self, trajectory: str, holds: Iterable[str]) -> bool:
        try:
            state = await self._journal.attend(trajectory)
        except StoreError:
            raise
        except Fault:
            return False  # a log that this release cannot read is left to one that can, or to expire
        # A hold with no call in flight was taken by a process that died before it could admit the call.
        for key in holds:
            if key not in state.money.flights and key not in state.calls.grants:
                async with self._journal.health.watch():
                    await self._journal.store.release(key)
        await asyncio.sleep(0)
        return True

    async def _tell_risks(self) -> None:
        if not self._risks_told:
            for risk in await self._journal.store.risks():
                log.warning("store_warning", warning=risk)
            self._risks_told = True


@contextmanager
def _outliving_errors() -> Iterator[None]:
    try:
        yield
    except StoreError:
        pass  # it has been logged, and the next round tries again
    except Exception:  # noqa: BLE001
        log.logger.exception("internal_error")
