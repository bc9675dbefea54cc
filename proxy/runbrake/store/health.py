"""Bounds every wait for the store, and logs one line for each change of its health."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from runbrake import log
from runbrake.store.base import PATIENCE, Store, StoreError


class Health:
    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self.problem = ""
        self.recovered_at = 0.0
        self._clock = clock
        self.failing = False
        self.errors = 0
        self._store = store

    @asynccontextmanager
    async def watch(self, seconds: float = PATIENCE) -> AsyncIterator[None]:
        try:
            try:
                async with asyncio.timeout(seconds):
                    yield
            except TimeoutError:
                raise StoreError(f"no answer within {seconds:g} s") from None
        except StoreError as error:
            if not self.failing:
                log.warning("store_failed", problem=error.problem)
            self.failing, self.problem = True, error.problem
            self.errors += 1
            raise

    async def ping(self) -> None:
        """Only a write that goes through ends an outage: a replica or a full disk still serves reads."""
        await self._store.ping()
        if self.failing:
            log.info("store_recovered")
            self.recovered_at = self._clock()
        self.failing = False

    async def check(self) -> None:
        async with self.watch():
            await self.ping()
