"""Finds the trajectories that are due, from the index that each shard has of them."""

import math

from runbrake.store.redis.connection import Connection
from runbrake.store.redis.keys import SHARDS, Keys, shard_of

SHARDS_A_SWEEP = 2
"""How many more shards each sweep reads, beside those that it knows to be due. They hold what a dead process left."""


class Schedule:
    def __init__(self, redis: Connection, keys: Keys) -> None:
        self._redis = redis
        self._keys = keys
        self._next_due = dict.fromkeys(range(SHARDS), 0.0)
        """The earliest due time that this process knows of in each shard."""
        self._sweeps = 0

    def note(self, trajectory: str, due: float) -> None:
        """Take note of a due time that this process has set."""
        number = shard_of(trajectory)
        self._next_due[number] = min(self._next_due[number], due)

    async def due(self, now: float, limit: int, everywhere: bool = False) -> list[str]:
        # A few shards in turn are taken to be due, since other processes write to them too.
        self._sweeps += 1
        extra_shards = SHARDS if everywhere else SHARDS_A_SWEEP
        for offset in range(extra_shards):
            self._next_due[(self._sweeps * SHARDS_A_SWEEP + offset) % SHARDS] = 0

        found: list[str] = []
        for number in [number for number, at in self._next_due.items() if at <= now]:
            # This is set before the read, so that a shard that is down does not keep the others waiting.
            self._next_due[number] = math.inf
            flat = await self._redis.command("ZRANGE", f"{self._keys.shard(number)}:due", 0, limit, "WITHSCORES")
            times = {member.decode(): float(score) for member, score in zip(flat[::2], flat[1::2], strict=True)}
            self._next_due[number] = min([self._next_due[number], *times.values()])
            found += [trajectory for trajectory, at in times.items() if at <= now]
        return found[:limit]
