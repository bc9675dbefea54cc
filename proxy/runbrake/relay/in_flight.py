"""Cuts the calls in flight of a trajectory that an operator stops or freezes, on whichever replica that happens."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from runbrake.core import freezes
from runbrake.core.faults import Fault
from runbrake.store.journal import Journal

WATCH_SECONDS = 0.5
SHARED_WATCH_SECONDS = 1.25
"""A whole fleet watches the same few keys, so it does that as seldom as a cut within 2 s allows."""
_FRESH_SECONDS = 0.25
"""A reading of the freezes that a decision has made this lately serves the watch too."""


class Line(NamedTuple):
    """All through which an operator can stop a request: its trajectory and that one's ancestors, and their labels."""

    trajectories: Sequence[str]
    labels: Sequence[Mapping[str, str]]


class InFlight:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._cuts: dict[Callable[[], None], Line] = {}
        """For each call, a function that cuts it."""
        self._has_had_a_call = asyncio.Event()
        self.round_seconds = SHARED_WATCH_SECONDS if journal.store.shared else WATCH_SECONDS

    def on_stop(self, line: Line, cut: Callable[[], None]) -> None:
        """Call `cut` at a kill or a freeze, perhaps more than once. Whatever happens, `forget` must follow."""
        self._cuts[cut] = line
        self._has_had_a_call.set()

    def forget(self, cut: Callable[[], None]) -> None:
        del self._cuts[cut]

    async def watch(self) -> None:
        """Read the store once a round, however many calls are in flight, and not at all while there is none."""
        while True:
            if not self._cuts:
                self._has_had_a_call.clear()
                await self._has_had_a_call.wait()
            await asyncio.sleep(self.round_seconds)
            if not self._cuts or self._journal.health.failing:
                continue
            with suppress(Fault):
                await self._cut_the_frozen()
                await self._cut_the_killed()

    async def _cut_the_frozen(self) -> None:
        journal = self._journal
        async with journal.health.watch():
            await journal.freezes.read_unless_within(_FRESH_SECONDS)
        if not journal.freezes.known:
            return
        now = journal.clock()
        # Nearly all calls have the same labels, and there may be many calls and many freezes.
        is_frozen: dict[str, bool] = {}
        for cut, line in self._cuts.items():
            labels = repr(line.labels)
            if labels not in is_frozen:
                is_frozen[labels] = freezes.stop_for(journal.freezes.known, line.labels, now) is not None
            if is_frozen[labels]:
                cut()

    async def _cut_the_killed(self) -> None:
        news = await self._journal.index.kills.read()
        if not news.trajectories:
            return
        watched = {trajectory for line in self._cuts.values() for trajectory in line.trajectories}
        for trajectory in news.trajectories & watched:
            await self._cut_if_killed(trajectory)

    async def _cut_if_killed(self, trajectory: str) -> None:
        # The trajectory may have been resumed since.
        if not await self._journal.decide(trajectory, lambda transaction: transaction.state.status.is_killed):
            return
        for cut, line in self._cuts.items():
            if trajectory in line.trajectories:
                cut()
