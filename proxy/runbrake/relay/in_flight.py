"""Cuts the calls in flight of a trajectory that an operator stops, on whichever replica that happens."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress

from runbrake.core.faults import Fault
from runbrake.store.journal import Journal

WATCH_SECONDS = 0.5


class InFlight:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._cuts: dict[Callable[[], None], Collection[str]] = {}
        """For each call, a function that cuts it, with its trajectory and that one's ancestors."""

    def on_kill(self, trajectories: Collection[str], cut: Callable[[], None]) -> None:
        """Call `cut` if any of them is killed, perhaps more than once. Whatever happens, `forget` must follow."""
        self._cuts[cut] = trajectories

    def forget(self, cut: Callable[[], None]) -> None:
        del self._cuts[cut]

    @asynccontextmanager
    async def within(self, trajectories: Collection[str], seconds: float | None) -> AsyncIterator[None]:
        """Raise TimeoutError after that time, or once any of the trajectories is killed."""
        async with asyncio.timeout(seconds) as deadline:

            def cut() -> None:
                if not deadline.expired():
                    deadline.reschedule(0)

            self.on_kill(trajectories, cut)
            try:
                yield
            finally:
                self.forget(cut)

    async def watch(self) -> None:
        """Read the store once a round, however many calls are in flight, and not at all while there is none."""
        # A call may be admitted before a kill and come here just after it, so each kill is looked at in two rounds.
        seen_once: set[str] = set()
        seen_twice: set[str] = set()
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            if not self._cuts or self._journal.health.failing:
                continue
            with suppress(Fault):
                kills = await self._journal.index.kills()
                killed = {kills[key] for key in kills.keys() - seen_twice}
                for trajectory in killed & set().union(*self._cuts.values()):
                    await self._cut_if_killed(trajectory)
                seen_twice = seen_once
                seen_once = set(kills)

    async def _cut_if_killed(self, trajectory: str) -> None:
        # The trajectory may have been resumed since.
        if not await self._journal.decide(trajectory, lambda transaction: transaction.state.status.is_killed):
            return
        for cut, trajectories in self._cuts.items():
            if trajectory in trajectories:
                cut()
