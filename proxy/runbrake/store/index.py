"""Writes to the expiring index: the evidence for inference, and word of a kill for other replicas."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from runbrake.core import idle
from runbrake.store.base import Store, StoreError
from runbrake.store.health import Health

MAX_WAITING = 200_000
"""The most notes that wait for the store. Past it, the oldest are dropped."""
MAX_KILLS = 200
_KILLS = "kills"


class Index:
    def __init__(self, store: Store, health: Health, clock: Callable[[], float]) -> None:
        self._store = store
        self._health = health
        self._clock = clock
        self._waiting: deque[tuple[Sequence[tuple[str, str]], float]] = deque()
        self._waiting_notes = 0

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

    async def tell_of_kill(self, trajectory: str) -> None:
        await self.add([(_KILLS, f"{self._clock()} {trajectory}")], idle.LONGEST_CALL)

    async def kills(self) -> dict[str, str]:
        """Return the trajectories that were killed last, each under a key that is new for each kill."""
        async with self._health.watch():
            entries = await self._store.notes(_KILLS, MAX_KILLS)
        return {entry: entry.partition(" ")[2] for entry in entries}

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
