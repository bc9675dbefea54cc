"""Writes to the expiring index: the evidence for inference, and word for other replicas of what concerns them."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from runbrake.core import idle
from runbrake.store.base import Store, StoreError
from runbrake.store.health import Health
from runbrake.store.together import together

MAX_WAITING = 200_000
"""The most notes that wait for the store. Past it, the oldest are dropped."""
MAX_READ = 200
_GLANCE = 8
"""So many entries of a bulletin are read first. The rest are read only if all of these are new."""


class Index:
    def __init__(self, store: Store, health: Health, clock: Callable[[], float]) -> None:
        self._store = store
        self._health = health
        self._clock = clock
        self._waiting: deque[tuple[Sequence[tuple[str, str]], float]] = deque()
        self._waiting_notes = 0
        self.kills = Bulletin(self, "kills", clock)
        self.decisions = Bulletin(self, "decisions", clock)
        """It has the trajectories in which a request that waits for a person may be able to go on."""

    async def add(self, entries: Sequence[tuple[str, str]], seconds: float) -> None:
        """Write each value under its key, to last so long. If the store is down, keep them for `flush`."""
        if not entries:
            return
        expires = self._clock() + seconds
        if not self._health.failing:
            with suppress(StoreError):
                async with self._health.watch():
                    await self._store.note(entries, expires)
                return
        self._waiting.append((entries, expires))
        self._waiting_notes += len(entries)
        while self._waiting and self._waiting_notes > MAX_WAITING:
            self._waiting_notes -= len(self._waiting.popleft()[0])

    async def add_all(self, batches: Sequence[tuple[Sequence[tuple[str, str]], float]]) -> None:
        """Do the same for several batches, each with its seconds, in one round trip."""
        if self._store.shared:
            await together([self.add(entries, seconds) for entries, seconds in batches if entries])
            return
        # The embedded store has no round trip to save, and a task would cost more than its write.
        for entries, seconds in batches:
            await self.add(entries, seconds)

    async def newest(self, key: str, limit: int) -> list[str]:
        async with self._health.watch():
            return await self._store.notes(key, limit)

    async def flush(self) -> None:
        """Write the notes that wait, oldest first."""
        while self._waiting:
            waiting = self._waiting.popleft()
            try:
                async with self._health.watch():
                    await self._store.note(*waiting)
            except BaseException:
                # A cancelled write must not lose its notes either.
                self._waiting.appendleft(waiting)
                raise
            self._waiting_notes -= len(waiting[0])


class News(NamedTuple):
    trajectories: set[str]
    has_a_gap: bool
    """So much has happened since the last reading that some of it may be missing."""


class Bulletin:
    """A list in the index, by which one replica tells the others to look at a trajectory. It has one reader."""

    def __init__(self, index: Index, key: str, clock: Callable[[], float]) -> None:
        self._index = index
        self._key = key
        self._clock = clock
        self._seen: set[str] = set()
        self._new_last_time: set[str] = set()

    async def tell(self, trajectory: str) -> None:
        await self._index.add([(self._key, f"{self._clock()} {trajectory}")], idle.LONGEST_CALL)

    async def read(self) -> News:
        """Return each entry in two readings, since a request may begin to listen just after the first."""
        entries = set(await self._index.newest(self._key, _GLANCE))
        if len(entries) == _GLANCE and entries.isdisjoint(self._seen):
            entries = set(await self._index.newest(self._key, MAX_READ))
        new = entries - self._seen
        trajectories = {entry.partition(" ")[2] for entry in new | self._new_last_time}
        self._seen = entries
        self._new_last_time = new
        return News(trajectories, has_a_gap=len(new) == MAX_READ)
