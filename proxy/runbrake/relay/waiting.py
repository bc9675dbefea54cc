"""Calls that wait for the holds of others. Only the first of each queue asks the store, so the rest cost nothing."""

import asyncio
import random
from collections.abc import Hashable
from weakref import WeakValueDictionary

MAX_WAITING = 1000
FIRST_PAUSE = 0.01
LONGEST_PAUSE = 0.25


class Queues:
    """All the queues of a process. A queue is a lock, which lasts while some call has a place in it."""

    def __init__(self) -> None:
        self._waiting = 0
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    async def join(self, queue: Hashable) -> asyncio.Lock | None:
        """Wait to be the first in a queue, and return its lock. Return None at once if too many are waiting."""
        if self._waiting >= MAX_WAITING:
            return None
        lock = self._locks.setdefault(queue, asyncio.Lock())
        self._waiting += 1
        try:
            # Those ahead have earlier deadlines, so this wait needs none of its own.
            await lock.acquire()
        except asyncio.CancelledError:
            self._waiting -= 1
            raise
        return lock

    def leave(self, lock: asyncio.Lock) -> None:
        self._waiting -= 1
        lock.release()


class Place:
    """One exchange's place in a queue. Whatever happens, `leave` must follow."""

    def __init__(self, queues: Queues) -> None:
        self._queues = queues
        self._lock: asyncio.Lock | None = None
        self._pause = FIRST_PAUSE

    async def wait(self, queue: Hashable) -> bool:
        """Wait until it is time to ask the store again. Return False if there was no room to wait."""
        if not self._lock:
            self._lock = await self._queues.join(queue)
            self._pause = FIRST_PAUSE
            return self._lock is not None
        await asyncio.sleep(self._pause * random.uniform(0.5, 1.5))
        self._pause = min(2 * self._pause, LONGEST_PAUSE)
        return True

    def leave(self) -> None:
        if self._lock:
            self._queues.leave(self._lock)
            self._lock = None
