"""Keeps the writers of a log in order: this process's tasks, its records that have waited, and other processes."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from runbrake.core.state import State
from runbrake.store.base import Store
from runbrake.store.fold import Fold
from runbrake.store.health import Health
from runbrake.store.logs import Missed, Times
from runbrake.store.queues import queue_for
from runbrake.store.summaries import Summaries
from runbrake.store.transfers import Transfers

TURN_POLL_SECONDS = 0.005
"""How often a process that waits for its turn on a log asks whether that has come."""


class Writers:
    def __init__(
        self, store: Store, health: Health, transfers: Transfers, summaries: Summaries, times: Callable[[State], Times]
    ) -> None:
        self._store = store
        self._health = health
        self._transfers = transfers
        self._summaries = summaries
        self._times = times
        """It returns the times for a log whose spend has yet to be posted."""

    @asynccontextmanager
    async def lock(self, fold: Fold) -> AsyncIterator[None]:
        """Let one of this process's tasks at a time write the trajectory's log."""
        await self.acquire(fold)
        try:
            yield
        finally:
            fold.lock.release()

    async def acquire(self, fold: Fold) -> None:
        """Take the same lock, which the caller must release."""
        if fold.users == 1:
            # Nobody else can have the lock, so no timer is needed.
            await fold.lock.acquire()
        else:
            await queue_for(fold.lock, self._health, "the trajectory's other requests")

    async def store_backlog(self, fold: Fold) -> None:
        """Append the records that waited for the store. They go before any new one."""
        if self._health.failing:
            await self._health.check()
        losses = 0
        while fold.backlog:
            record = fold.backlog[0]
            staged = await self._transfers.stage(fold.trajectory, record)
            times = self._times(fold.state)
            async with self._health.watch():
                missed = await self._store.logs.append(fold.trajectory, fold.head, staged, times, fold.turns)
            if missed is None:
                # The record is stored, and the fold takes it in as it would take another process's.
                missed = Missed(fold.head.length, [record])
                losses = 0
            else:
                losses += 1
                fold.note_losses(losses)
            await self.catch_up(fold, missed)
            self._summaries.mark_changed(fold.trajectory, fold.state)

    async def catch_up(self, fold: Fold, missed: Missed) -> None:
        """Take in what other processes have appended, until it is this one's turn."""
        await self._transfers.catch_up(fold, missed)
        while missed.must_wait:
            await asyncio.sleep(TURN_POLL_SECONDS)
            async with self._health.watch():
                missed = await self._store.logs.ask_for_turn(fold.trajectory, fold.head)
            await self._transfers.catch_up(fold, missed)
