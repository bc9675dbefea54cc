"""Bounds every wait for the store, and logs one line for each change of its health."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing

from runbrake import log
from runbrake.store.base import PATIENCE, Store, StoreError

QUEUE_SECONDS = 30
"""The longest wait behind this process's own work: for a trajectory's lock, or for a connection to the store."""
LOSS_LOG_SECONDS = 10
"""One loss shows in many logs, so at most one line tells of it in this time."""


class Health:
    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self.failing = False
        self.problem = ""
        """The description of the latest failure."""
        self.errors = 0
        self.recovered_at = 0.0
        self.losses = 0
        """How often the store has been found to lack what it once had."""
        self._loss_logged_at = -math.inf
        self._store = store
        self._clock = clock

    @asynccontextmanager
    async def watch(self, times: int = 1) -> AsyncIterator[None]:
        """Record a StoreError of the block, and raise one if the store keeps it waiting `times` the patience."""
        # The embedded store bounds its own waits, and a timer costs as much as one of its writes.
        timeout = None
        seconds = times * PATIENCE
        try:
            if self._store.shared:
                async with asyncio.timeout(None) as timeout:
                    with closing(_Deadline(timeout, seconds, self._store, self)):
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

    def report_lost_log(self, trajectory: str) -> None:
        """Say that the store lacks records that it had confirmed. The caller has ruled out that they expired."""
        self.report_loss("a log lacks records that were stored", trajectory=trajectory)

    def report_loss(self, problem: str, **facts: object) -> None:
        self.losses += 1
        now = self._clock()
        if now >= self._loss_logged_at + LOSS_LOG_SECONDS:
            self._loss_logged_at = now
            log.warning("store_lost_data", problem=problem, effect="limits count from what is left", **facts)

    def _record_failure(self, problem: str) -> None:
        if not self.failing:
            log.warning("store_failed", problem=problem)
        self.failing = True
        self.problem = problem
        self.errors += 1


class _Deadline:
    """Expires a timeout after so many seconds, which begin again whenever the queue for the store moves.

    In a burst, a command spends its time behind those of other requests, while the store answers each at once. That is
    no outage. Once the store has failed for anyone, the queue is no longer an excuse.
    """

    def __init__(self, timeout: asyncio.Timeout, seconds: float, store: Store, health: Health) -> None:
        self._timeout = timeout
        self._seconds = seconds
        self._store = store
        self._health = health
        self._errors_before = health.errors
        self._loop = asyncio.get_running_loop()
        self._latest = self._loop.time() + QUEUE_SECONDS
        self._timer = self._loop.call_later(seconds, self._expire_or_extend)

    def _expire_or_extend(self) -> None:
        now = self._loop.time()
        extended = min(self._store.queue_moved_at + self._seconds, self._latest)
        if extended > now and self._health.errors == self._errors_before:
            self._timer = self._loop.call_at(extended, self._expire_or_extend)
        else:
            self._timeout.reschedule(now)

    def close(self) -> None:
        self._timer.cancel()
