"""Writes to the expiring index: the evidence for inference, and word of a kill for other replicas."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from runbrake.core import idle
from runbrake.store.base import Store, StoreError
from runbrake.store.health import Health

MAX_WAITING = 50_000
"""Notes that wait for the store. Past it, the oldest are dropped."""
MAX_KILLS = 200
_KILLS = "kills"


class Index:
    def __init__(self, store: Store, health: Health, clock: Callable[[], float]) -> None:
        self._store, self._health, self._clock = store, health, clock
        self._waiting: deque[tuple[Sequence[tuple[str, str]], float]] = deque(maxlen=MAX_WAITING)

    async def add(self, entries: Sequence[tuple[str, str]], expires: float) -> None:
        """Now, or when the store is back."""
        if not self._health.failing:
            with suppress(StoreError):
                async with self._health.watch():
                    return await self._store.note(entries, expires)
        self._waiting.append((entries, expires))
        return None

    async def tell_of_kill(self, trajectory: str) -> None:
        await self.add([(_KILLS, f"{self._clock()} {trajectory}")], self._clock() + idle.LONGEST_CALL)

    async def kills(self) -> dict[str, str]:
        """The latest trajectories that were killed, each under a key that is new for each time."""
        async with self._health.watch():
            return {entry: entry.partition(" ")[2] for entry in await self._store.notes(_KILLS, MAX_KILLS)}

    async def flush(self) -> None:
        while self._waiting:
            waiting = self._waiting.popleft()
            try:
                async with self._health.watch():
                    await self._store.note(*waiting)
            except BaseException:
                self._waiting.appendleft(waiting)
                raise
