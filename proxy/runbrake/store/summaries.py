"""Writes the one-row summary of each trajectory that this process has changed, off the requests' path."""

from collections.abc import Callable
from itertools import islice

import msgspec

from runbrake.core.state import State
from runbrake.core.views import summary
from runbrake.store.base import Row, Store
from runbrake.store.health import Health

SUMMARY_BATCH = 200


class Summaries:
    def __init__(self, store: Store, health: Health, expiry_of: Callable[[State], float]) -> None:
        self._store = store
        self._health = health
        self._expiry_of = expiry_of
        self._changed: dict[str, State] = {}

    def mark_changed(self, trajectory: str, state: State) -> None:
        self._changed[trajectory] = state

    async def flush(self) -> None:
        """Write the row of each trajectory that has changed."""
        # The names are copied first, so that a busy trajectory goes once and cannot starve the others.
        names = iter(list(self._changed))
        while batch := list(islice(names, SUMMARY_BATCH)):
            states = {name: self._changed[name] for name in batch if name in self._changed}
            if states:
                await self.write(states)

    async def write(self, states: dict[str, State]) -> None:
        rows = [self._row(name, state) for name, state in states.items() if state.status.policy]
        async with self._health.watch():
            await self._store.summarise(rows)

        # A trajectory that changed again during the write stays on the list.
        for name, state in states.items():
            if self._changed.get(name) is state:
                del self._changed[name]

    def _row(self, trajectory: str, state: State) -> Row:
        data = msgspec.json.encode(summary.of(trajectory, state))
        return Row(trajectory, state.newest_at, self._expiry_of(state), data)
