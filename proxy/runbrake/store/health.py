"""Bounds every wait for the store, and logs one line for each change of its health."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from runbrake import log
from runbrake.store.base import PATIENCE, Store, StoreError


class Health:
    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self.failing = False
        self.problem = ""
        """The description of the latest failure."""
        self.errors = 0
        self.recovered_at = 0.0
        self._store = store
        self._clock = clock

    @asynccontextmanager
    async def watch(self, times: int = 1) -> AsyncIterator[None]:
        """Record a StoreError of the block, and raise one if the block takes longer than `times` the patience."""
        # The embedded store bounds its own waits, and a timer costs as much as one of its writes.
        timeout = None
        seconds = times * PATIENCE
        try:
            if self._store.shared:
                async with asyncio.timeout(seconds) as timeout:
                    yield
            else:
                yield
        except StoreError as error:
            self._record_failure(error.problem)
            raise
        except TimeoutError:
            if timeout is None or not timeout.expired():
                raise
            problem = f"no answer within {seconds:g} s"
            self._record_failure(problem)
            raise StoreError(problem) from None

    async def ping(self) -> None:
        """End an outage if a write goes through. A read proves nothing: a replica or a full disk still serves it."""
        await self._store.ping()
        if self.failing:
            log.info("store_recovered")
            self.recovered_at = self._clock()
        self.failing = False

    async def check(self) -> None:
        """Ping the store, for a caller that is not inside `watch` already."""
        async with self.watch():
            await self.ping()

    def _record_failure(self, problem: str) -> None:
        if not self.failing:
            log.warning("store_failed", problem=problem)
        self.failing = True
        self.problem = problem
        self.errors += 1
