"""The tenant's agenda: one sorted set, which tells in a single read whether there is any upkeep to do.

It has two kinds of members. A promise is a process's word that it will look at a trajectory by the time that is its
score, so one that is overdue is a dead process's. A turn is an expiring lease on a kind of upkeep. Its score is its
end with a minus sign, so that the turns come before all promises. The mark of `marks.py` is there too.
"""

import math
import secrets
from collections.abc import Mapping
from typing import NamedTuple

from runbrake.store.redis.connection import Connection
from runbrake.store.redis.keys import Keys

GRACE_SECONDS = 2
"""A promise that is this late is taken for that of a dead process."""
MAX_TAKEN_OVER = 2000
_GLANCE = 5
"""These are the mark, the three turns, and the earliest promise."""
_LONGEST_TURN = 60


class Glance(NamedTuple):
    scores: dict[str, float]
    """Those of the mark and the turns."""
    has_overdue: bool

    def end_of(self, turn: str) -> float:
        return -self.scores.get(turn, 0)


class Agenda:
    def __init__(self, redis: Connection, keys: Keys) -> None:
        self.key = keys.agenda(keys.books)
        self._redis = redis
        self._process = secrets.token_hex(4)

    async def glance(self, now: float) -> Glance:
        words = ("-inf", now - GRACE_SECONDS, "WITHSCORES", "LIMIT", 0, _GLANCE)
        flat = await self._redis.command("ZRANGEBYSCORE", self.key, *words)
        found = {member.decode(): float(score) for member, score in zip(flat[::2], flat[1::2], strict=True)}
        scores = {member: score for member, score in found.items() if score < 0}
        return Glance(scores, has_overdue=len(scores) < len(found))

    # Turns

    async def is_taken(self, turn: str, glance: Glance, now: float) -> bool:
        if glance.end_of(turn) > now + _LONGEST_TURN:
            # A clock that once jumped ahead must not stop the tenant's upkeep until that time has come.
            await self._redis.command("ZREM", self.key, turn)
            return False
        return glance.end_of(turn) > now

    async def take(self, turn: str, seconds: float, glance: Glance, now: float) -> bool:
        """Say whether this process is the one that has the turn in the present span of so many seconds."""
        if await self.is_taken(turn, glance, now):
            return False
        # All who ask in one span name the same end, and only the first of them changes the score.
        return await self.extend(turn, (math.floor(now / seconds) + 1) * seconds)

    async def extend(self, turn: str, ends: float) -> bool:
        return bool(await self._redis.command("ZADD", self.key, "LT", "CH", -ends, turn))

    # Promises

    async def promise(self, times: Mapping[str, float | None]) -> None:
        """Store by when this process will look at each trajectory. None takes a promise back."""
        made: list[str | float] = []
        taken_back = []
        for trajectory, at in times.items():
            member = f"{self._process} {trajectory}"
            if at is None:
                taken_back.append(member)
            else:
                made += (at, member)
        if made:
            await self._redis.command("ZADD", self.key, *made)
        if taken_back:
            await self._redis.command("ZREM", self.key, *taken_back)

    async def has_promises(self) -> bool:
        return bool(await self._redis.command("ZCOUNT", self.key, 0, "+inf"))

    async def overdue(self, now: float) -> dict[str, str]:
        """Return the trajectory of each promise that another process has not kept."""
        words = (0, now - GRACE_SECONDS, "LIMIT", 0, MAX_TAKEN_OVER)
        members = [member.decode() for member in await self._redis.command("ZRANGEBYSCORE", self.key, *words)]
        return {member: member.partition(" ")[2] for member in members if not member.startswith(self._process)}

    async def strike(self, promises: list[str]) -> None:
        if promises:
            await self._redis.command("ZREM", self.key, *promises)
