"""Knows when the trajectories that this process looks after are due, without asking Redis until then.

The process that last wrote to a log looks after it. Each shard has an index of the true due times, which is read when
one's own has come. The process also promises each look in the tenant's agenda, in case it dies before.
"""

import asyncio
import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from itertools import islice

from runbrake.store.base import StoreError
from runbrake.store.redis.agenda import Agenda
from runbrake.store.redis.connection import Connection
from runbrake.store.redis.keys import Keys, shard_of

MAX_OWN = 100_000
"""The most trajectories that one process looks after. Further ones are left to the search of the shards."""
WORKING_SECONDS = 10
"""A process that is at work on what is due puts its promises off by this much, so that nobody takes it for dead."""
_RETRY_SECONDS = 2
_PROMISES_AT_ONCE = 1000


class _Stage(Enum):
    WRITTEN = auto()
    """This process may have been the last to set the due time."""
    FOLLOWED = auto()
    """It has read the due time since. If that has moved again, another process has taken the trajectory on."""
    DUE = auto()


@dataclass(slots=True)
class _Entry:
    stage: _Stage
    look_at: float
    promised: float


class Schedule:
    def __init__(self, redis: Connection, keys: Keys, agenda: Agenda) -> None:
        self._redis = redis
        self._keys = keys
        self._agenda = agenda
        self._own: dict[str, _Entry] = {}
        self._next_look = math.inf
        self._unpromised: dict[str, float | None] = {}
        self._promising: asyncio.Task[None] | None = None

    def note(self, trajectory: str, due: float) -> None:
        """Take note of a due time that this process has set."""
        entry = self._own.get(trajectory)
        if entry and entry.stage is not _Stage.DUE and entry.look_at <= due:
            # The usual step ends here. The earlier look will learn of the later time.
            entry.stage = _Stage.WRITTEN
        elif entry or len(self._own) < MAX_OWN:
            self._plan(trajectory, _Stage.WRITTEN, due)
            self._promise_soon()

    def take_over(self, trajectories: Iterable[str], now: float) -> None:
        for trajectory in trajectories:
            self.note(trajectory, now)

    def forget(self, trajectory: str) -> None:
        self._own.pop(trajectory, None)
        self._unpromised[trajectory] = None

    def promise_all_again(self) -> None:
        self._unpromised |= {trajectory: entry.promised for trajectory, entry in self._own.items()}

    def _plan(self, trajectory: str, stage: _Stage, look_at: float) -> None:
        self._keep(trajectory, _Entry(stage, look_at, look_at))
        self._unpromised[trajectory] = look_at

    def _keep(self, trajectory: str, entry: _Entry) -> None:
        self._own[trajectory] = entry
        self._next_look = min(self._next_look, entry.look_at)

    async def due(self, now: float, limit: int) -> list[str]:
        by_shard: dict[int, dict[str, _Entry]] = defaultdict(dict)
        for trajectory in self._to_look_at(now)[:limit]:
            # It is taken out, so that a write during the reading makes a new entry, which then stands.
            by_shard[shard_of(trajectory)][trajectory] = self._own.pop(trajectory)
        found: list[str] = []
        if by_shard:
            looks = [self._look(shard, entries, now) for shard, entries in by_shard.items()]
            for part in await asyncio.gather(*looks):
                found += part
        self._promise_soon()
        return found

    def _to_look_at(self, now: float) -> list[str]:
        if now < self._next_look:
            return []
        self._next_look = min((entry.look_at for entry in self._own.values()), default=math.inf)
        found = []
        for trajectory, entry in self._own.items():
            if entry.look_at <= now:
                found.append(trajectory)
                if entry.promised < now + WORKING_SECONDS / 2:
                    entry.promised = now + WORKING_SECONDS
                    self._unpromised[trajectory] = entry.promised
        return found

    async def _look(self, shard: int, entries: dict[str, _Entry], now: float) -> list[str]:
        try:
            times = await self._redis.command("ZMSCORE", self._keys.due(shard), *entries)
        except BaseException:
            # These are put off, so that a shard that is down does not keep the others waiting.
            for trajectory in entries.keys() - self._own.keys():
                entries[trajectory].look_at = now + _RETRY_SECONDS
                self._keep(trajectory, entries[trajectory])
            raise

        found = []
        for (trajectory, entry), due in zip(entries.items(), times, strict=True):
            if trajectory in self._own:
                continue
            if due is not None and float(due) <= now:
                # It goes behind the others, in case it stays due.
                self._keep(trajectory, _Entry(_Stage.DUE, now, entry.promised))
                found.append(trajectory)
            elif due is None or entry.stage is _Stage.FOLLOWED:
                self.forget(trajectory)
            else:
                self._plan(trajectory, _Stage.FOLLOWED, float(due))
        return found

    def _promise_soon(self) -> None:
        """No request waits for a promise. It leaves in the next turn of the loop, ahead of the call that it covers."""
        if self._unpromised and (not self._promising or self._promising.done()):
            self._promising = asyncio.create_task(self._promise())

    async def _promise(self) -> None:
        # After a failure they are still there for the next sweep.
        with suppress(StoreError):
            while self._unpromised:
                batch = dict(islice(self._unpromised.items(), _PROMISES_AT_ONCE))
                await self._agenda.promise(batch)
                for trajectory, at in batch.items():
                    if self._unpromised[trajectory] == at:
                        del self._unpromised[trajectory]

    async def flush(self) -> bool:
        """Wait for the promises that are on their way, and say whether all are stored."""
        self._promise_soon()
        if self._promising:
            await asyncio.wait([self._promising])
        return not self._unpromised

    def close(self) -> None:
        if self._promising:
            self._promising.cancel()
