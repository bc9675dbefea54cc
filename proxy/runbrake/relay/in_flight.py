"""Cuts the calls in flight of a trajectory that an operator stops, on whichever replica that happens."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from runbrake.core.faults import Fault
from runbrake.core.types import Outcome
from runbrake.store.journal import Journal

WATCH_SECONDS = 0.5


class InFlight:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._deadlines: dict[str, set[asyncio.Timeout]] = {}

    @asynccontextmanager
    async def within(self, trajectory: str, seconds: float | None) -> AsyncIterator[None]:
        """Raises TimeoutError after that time, or once the trajectory is killed."""
        async with asyncio.timeout(seconds) as deadline:
            deadlines = self._deadlines.setdefault(trajectory, set())
            deadlines.add(deadline)
            try:
                yield
            finally:
                deadlines.discard(deadline)
                if not deadlines:
                    del self._deadlines[trajectory]

    async def watch(self) -> None:
        """One read of the store a round, however many calls are in flight, and none while there is no call."""
        seen: set[str] = set()
        seen_twice: set[str] = set()  # a call may be admitted before a kill, and come here just after it
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            if self._deadlines and not self._journal.health.failing:
                with suppress(Fault):
                    kills = await self._journal.index.kills()
                    for key in kills.keys() - seen_twice:
                        await self._cut(kills[key])
                    seen, seen_twice = set(kills), seen

    async def _cut(self, trajectory: str) -> None:
        if trajectory not in self._deadlines:
            return
        if await self._journal.decide(trajectory, lambda transaction: transaction.state.outcome is Outcome.KILLED):
            for deadline in self._deadlines.get(trajectory, ()):
                if not deadline.expired():
                    deadline.reschedule(0)
