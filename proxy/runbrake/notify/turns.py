"""Lets replicas agree, through the store, on which of them sends a notification and on how many have been sent.

While the store is down each process goes by what it knows itself, since a repeat does less harm than silence.
"""

import asyncio
import secrets
from collections import deque
from contextlib import suppress

from runbrake.bounded import BoundedMap
from runbrake.store.base import MAX_NOTES, StoreError
from runbrake.store.journal import Journal

PER_MINUTE = 30
MINUTE = 60
MAX_REMEMBERED = 1000
_READ_BACK = 200
"""A process looks for its own arrival among this many of the latest. If it is not there, there is a flood."""


class Turns:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._claimed: BoundedMap[str, float] = BoundedMap(MAX_REMEMBERED)
        """Until when each key is known to be taken."""
        self._own_arrivals: BoundedMap[str, deque[str]] = BoundedMap(MAX_REMEMBERED)
        self._arriving = asyncio.Lock()

    async def claim(self, key: str, until: float) -> bool:
        """Say whether this is the first claim of the key by any process. Nobody else gets it before `until`."""
        journal = self._journal
        if journal.clock() < self._claimed.get(key, 0):
            return False
        self._claimed.put(key, until)
        if journal.health.failing:
            return True
        mine = f"{until} {secrets.token_hex(8)}"
        try:
            async with journal.health.watch():
                await journal.store.quotas.set_fact(f"notified {key}", mine, until, replace=False)
                [standing] = await journal.store.quotas.facts([f"notified {key}"])
        except StoreError:
            return True
        if standing is None:
            return True
        self._claimed.put(key, _time_of(standing))
        return standing == mine

    async def arrive(self, key: str, name: str) -> bool:
        """Count a notification under the key, and say whether fewer than PER_MINUTE came in the minute before it."""
        journal = self._journal
        # One at a time, or a burst in this process would push its own first arrivals out of sight.
        async with self._arriving:
            now = journal.clock()
            mine = f"{now} {name}"
            own = self._own_arrivals.get(key, deque(maxlen=MAX_NOTES))
            own.appendleft(mine)
            self._own_arrivals.put(key, own)
            if not journal.health.failing:
                with suppress(StoreError):
                    async with journal.health.watch():
                        await journal.store.note([(f"arrivals {key}", mine)], now + 2 * MINUTE)
            latest = await self._arrivals(key, _READ_BACK)
        if mine not in latest:
            return len(latest) < PER_MINUTE
        earlier = latest[latest.index(mine) + 1 :]
        return sum(_time_of(each) > now - MINUTE for each in earlier) < PER_MINUTE

    async def count_from(self, key: str, name: str) -> int:
        """Count the arrivals under the key from the named one on, as far as MAX_NOTES."""
        latest = await self._arrivals(key, MAX_NOTES)
        names = [each.partition(" ")[2] for each in latest]
        if name in names:
            return names.index(name) + 1
        return max(1, len(names))

    async def _arrivals(self, key: str, limit: int) -> list[str]:
        """Return the latest arrivals, newest first."""
        if not self._journal.health.failing:
            with suppress(StoreError):
                return await self._journal.index.newest(f"arrivals {key}", limit)
        return list(self._own_arrivals.get(key, ()))


def _time_of(entry: str) -> float:
    return float(entry.partition(" ")[0])
