"""Cuts the calls in flight of a trajectory that an operator stops, on whichever replica that happens."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from runbrake.core.faults import Fault
from runbrake.core.types import Outcome
from runbrake.store.journal import Journal

WATCH_SECONDS = 0.5


class InFlight:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._cuts: dict[str, set[Callable[[], None]]] = {}
        """By trajectory, a function that cuts each of its calls."""

    def on_kill(self, trajectory: str, cut: Callable[[], None]) -> None:
        """Call `cut` if the trajectory is killed, perhaps more than once. Whatever happens, `forget` must follow."""
        self._cuts.setdefault(trajectory, set()).add(cut)

    def forget(self, trajectory: str, cut: Callable[[], None]) -> None:
        self._cuts[trajectory].discard(cut)
        if not self._cuts[trajectory]:
            del self._cuts[trajectory]

    @asynccontextmanager
    async def within(self, trajectory: str, seconds: float | None) -> AsyncIterator[None]:
        """Raise TimeoutError after that time, or once the trajectory is killed."""
        async with asyncio.timeout(seconds) as deadline:

            def cut() -> None:
                if not deadline.expired():
                    deadline.reschedule(0)

            self.on_kill(trajectory, cut)
            try:
                yield
            finally:
                self.forget(trajectory, cut)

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
                for key in kills.keys() - seen_twice:
                    await self._cut_if_killed(kills[key])
                seen_twice = seen_once
                seen_once = set(kills)

    async def _cut_if_killed(self, trajectory: str) -> None:
        if trajectory not in self._cuts:
            return
        # The trajectory may have been resumed since.
        outcome = await self._journal.decide(trajectory, lambda transaction: transaction.state.outcome)
        if outcome is Outcome.KILLED:
            for cut in self._cuts.get(trajectory, ()):
                cut()
