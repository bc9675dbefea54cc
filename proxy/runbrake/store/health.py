"""Bounds every wait for the store, and logs one line for each change of its health."""

import asyncio
from collections.abc import Callable
from types import TracebackType
from typing import NamedTuple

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

    def watch(self, times: int = 1) -> "_Watch":
        seconds = times * PATIENCE
        # The embedded store bounds its own waits, and a timer costs as much as one of its writes.
        return _Watch(self, seconds, asyncio.timeout(seconds) if self._store.shared else None)

    def note_failure(self, error: StoreError) -> StoreError:
        if not self.failing:
            log.warning("store_failed", problem=error.problem)
        self.failing, self.problem = True, error.problem
        self.errors += 1
        return error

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


class _Watch(NamedTuple):
    health: Health
    seconds: float
    timeout: asyncio.Timeout | None

    async def __aenter__(self) -> None:
        if self.timeout:
            await self.timeout.__aenter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            if self.timeout:
                await self.timeout.__aexit__(kind, error, trace)
        except TimeoutError:
            raise self.health.note_failure(StoreError(f"no answer within {self.seconds:g} s")) from None
        if isinstance(error, StoreError):
            self.health.note_failure(error)
