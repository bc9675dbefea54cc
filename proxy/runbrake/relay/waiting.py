"""Calls that wait for the holds of others. Only the first of each queue asks the store, so the rest cost nothing."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import TypeVar
from weakref import WeakValueDictionary

from runbrake.core.transaction import MustWait

T = TypeVar("T")
MAX_WAITING = 1000
FIRST_PAUSE, LONGEST_PAUSE = 0.01, 0.25


class Waiting:
    def __init__(self) -> None:
        self._count = 0
        self._queues: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    async def until_room(self, attempt: Callable[[bool], Awaitable[T]], queue: Hashable, seconds: float) -> T:
        """Tries again while `attempt` returns Wait. It is told whether it may still wait."""
        deadline, can_wait = time.monotonic() + seconds, self._count < MAX_WAITING
        if not isinstance(result := await attempt(can_wait), MustWait) or not can_wait:
            return result
        self._count += 1
        try:
            async with self._queues.setdefault(queue, asyncio.Lock()):  # those ahead have earlier deadlines
                pause = FIRST_PAUSE
                while (
                    isinstance(result := await attempt(can_wait := time.monotonic() < deadline), MustWait) and can_wait
                ):
                    await asyncio.sleep(pause * random.uniform(0.5, 1.5))
                    pause = min(2 * pause, LONGEST_PAUSE)
                return result
        finally:
            self._count -= 1
