"""Clears up after dead processes, once for the whole tenant. While there is nothing to do, a round is one command."""

import asyncio
import math
from collections.abc import Iterable

from runbrake.store.base import BUSY_PATROL_SECONDS, PATROL_SECONDS, HoldChecks, Role
from runbrake.store.quotas import Quotas
from runbrake.store.redis.agenda import GRACE_SECONDS, Agenda
from runbrake.store.redis.books import RedisBooks
from runbrake.store.redis.connection import Connection
from runbrake.store.redis.keys import SHARDS, Keys
from runbrake.store.redis.marks import MARK, Marks
from runbrake.store.redis.schedule import WORKING_SECONDS, Schedule

CHORE_SECONDS = 3 * PATROL_SECONDS
"""How often an idle tenant does one small chore."""
_REST_SECONDS = 60
"""A process that has searched everything does no idle chore for this long."""
SHARDS_A_BUSY_TURN = 4
_SHARDS_A_CHORE = 2
_SEARCHES_A_CYCLE = 8
"""So many chores search the shards. Then one checks the books' holds, one the quotas' holds, and one prunes."""
_CYCLE = _SEARCHES_A_CYCLE + 3
_OLD_HOLD_SECONDS = 60
"""An idle process leaves a hold alone for this much longer, since it is likely to be that of a live call."""
_MOST_A_SHARD = 500
_NO_CHECKS = HoldChecks((), 0)


class Patrol:
    def __init__(
        self,
        redis: Connection,
        keys: Keys,
        agenda: Agenda,
        marks: Marks,
        schedule: Schedule,
        books: RedisBooks,
        quotas: Quotas,
    ) -> None:
        self._redis = redis
        self._keys = keys
        self._agenda = agenda
        self._marks = marks
        self._schedule = schedule
        self._books = books
        self._quotas = quotas
        self._has_begun = False
        self._no_chore_before = -math.inf
        self._search_again_at = math.inf

    async def round(self, now: float, role: Role, lease: float) -> HoldChecks:
        agenda = self._agenda
        glance = await agenda.glance(now)
        await self._marks.compare(agenda.key, glance.scores.get(MARK))
        if role is Role.CONSOLE:
            await agenda.extend("lease", now + 3 * PATROL_SECONDS)
        may_clear_up = role is Role.CONSOLE or not await agenda.is_taken("lease", glance, now)
        has_found_a_death = False
        if glance.has_overdue and (role is Role.CONSOLE or await agenda.take("lease", PATROL_SECONDS, glance, now)):
            has_found_a_death = await self._take_over(now)

        if has_found_a_death:
            # What a process did in its last instant has no promise, and is due within a lease of its death.
            self._search_again_at = now + lease
            return await self._search_everything(now, now - GRACE_SECONDS)
        if not self._has_begun:
            # With no promise at all, this process may be taking the place of an older release, whose runs it takes on.
            due_by = now - GRACE_SECONDS if await agenda.has_promises() else math.inf
            return await self._search_everything(now, due_by)
        if now >= self._search_again_at:
            self._search_again_at = math.inf
            return await self._search_everything(now, now - GRACE_SECONDS)
        # A busy process can afford more, and its requests may be waiting for the holds of a dead one.
        if role is Role.BUSY and await agenda.take("busy", BUSY_PATROL_SECONDS, glance, now):
            return await self._do_every_chore(now)
        is_done_already = now < self._no_chore_before or now < glance.end_of("busy") + PATROL_SECONDS
        if may_clear_up and not is_done_already and await agenda.take("chore", CHORE_SECONDS, glance, now):
            return await self._do_one_chore(now)
        return _NO_CHECKS

    async def _take_over(self, now: float) -> bool:
        """Take on what other processes have promised and not done, and say whether there was any."""
        overdue = await self._agenda.overdue(now)
        self._schedule.take_over(overdue.values(), now)
        # The old promises go only once this process's own are stored, since it may die too.
        if await self._schedule.flush():
            await self._agenda.strike(list(overdue))
        return bool(overdue)

    async def _search_everything(self, now: float, due_by: float) -> HoldChecks:
        await self._search(range(SHARDS), now, due_by)
        self._has_begun = True
        self._no_chore_before = now + _REST_SECONDS
        return HoldChecks((self._books, self._quotas), now)

    async def _do_every_chore(self, now: float) -> HoldChecks:
        first = int(now / BUSY_PATROL_SECONDS) * SHARDS_A_BUSY_TURN
        await self._search(range(first, first + SHARDS_A_BUSY_TURN), now, now - WORKING_SECONDS)
        await self._books.prune(now)
        return HoldChecks((self._books, self._quotas), now)

    async def _do_one_chore(self, now: float) -> HoldChecks:
        """The time of day says which, so that the processes of a tenant go on from one another."""
        cycle, place = divmod(int(now / CHORE_SECONDS), _CYCLE)
        if place < _SEARCHES_A_CYCLE:
            first = (cycle * _SEARCHES_A_CYCLE + place) * _SHARDS_A_CHORE
            await self._search(range(first, first + _SHARDS_A_CHORE), now, now - WORKING_SECONDS)
        elif place == _SEARCHES_A_CYCLE:
            return HoldChecks((self._books,), now - _OLD_HOLD_SECONDS)
        elif place == _SEARCHES_A_CYCLE + 1:
            return HoldChecks((self._quotas,), now - _OLD_HOLD_SECONDS)
        else:
            await self._books.prune(now)
        return _NO_CHECKS

    async def _search(self, shards: Iterable[int], now: float, due_by: float) -> None:
        """Find what is due and has no promise. An older release makes none, and a process can die too soon."""
        words = ("-inf", due_by, "LIMIT", 0, _MOST_A_SHARD)
        reads = [self._redis.command("ZRANGEBYSCORE", self._keys.due(shard % SHARDS), *words) for shard in shards]
        for members in await asyncio.gather(*reads):
            self._schedule.take_over([member.decode() for member in members], now)
