"""Keeps the shared budgets' plain counters and the ledger in Redis."""

import json
from collections import defaultdict
from collections.abc import Sequence

from runbrake.core.accounting.budgets import Level
from runbrake.core.accounting.ledger import Spend
from runbrake.store.books import Books, Entry, Hold, counter_expiry, ledger_expiry
from runbrake.store.redis import book_scripts as scripts
from runbrake.store.redis.connection import Connection
from runbrake.store.redis.keys import Keys, milliseconds
from runbrake.store.redis.quotas import grants_key


class RedisBooks(Books):
    def __init__(self, redis: Connection, keys: Keys) -> None:
        self._redis = redis
        self._keys = keys
        self._budget_keys = [f"{keys.books}:{name}" for name in scripts.ACCOUNTING_KEYS]

    async def levels(self, keys: Sequence[str]) -> list[Level]:
        grants = [grants_key(self._keys.books, key) for key in keys]
        rows = await self._redis.script(scripts.LEVELS, [*self._budget_keys, *grants], *keys)
        return [Level(int(used), int(held), granted=sum(map(int, granted))) for _, used, held, granted in rows]

    async def counters(self, limit: int) -> dict[str, Level]:
        rows = await self._redis.script(scripts.COUNTERS, self._budget_keys, limit)
        return {key.decode(): Level(int(used), int(held)) for key, used, held in rows}

    async def reserve(self, hold: Hold) -> bool:
        stored = {
            "trajectory": hold.trajectory,
            "amount": str(hold.amount),
            "counters": [counter.key for counter in hold.counters],
            "limits": [str(counter.limit) for counter in hold.counters],
            "expiries": [str(counter_expiry(counter.key)) for counter in hold.counters],
        }
        return bool(
            await self._redis.script(scripts.RESERVE, self._budget_keys, hold.key, json.dumps(stored), hold.check_at)
        )

    async def release(self, key: str) -> None:
        await self._redis.script(scripts.RELEASE, self._budget_keys, key)

    async def holds_to_check(self, now: float, again_at: float, limit: int) -> dict[str, str]:
        rows = await self._redis.script(scripts.HOLDS_TO_CHECK, self._budget_keys, now, again_at, limit)
        return {key.decode(): trajectory.decode() for key, trajectory in rows}

    async def post(self, trajectory: str, entries: Sequence[Entry], remember_until: float, keep: float) -> None:
        keys = [*self._budget_keys, f"{self._keys.books}:posted:{trajectory}"]
        place_of_day = {}
        for day in sorted({entry.day for entry in entries}):
            keys.append(self._ledger_key(day))
            # Lua counts from 1.
            place_of_day[day] = len(keys)

        encoded = [
            {
                "id": entry.id,
                "releases": entry.releases,
                "day": place_of_day[entry.day],
                "day_expires": milliseconds(ledger_expiry(entry.day, keep)),
                "fields": {f"{name} {entry.account}": str(n) for name, n in entry.spend._asdict().items() if n},
                "cost": str(entry.spend.cost),
                "counters": {key: str(counter_expiry(key)) for key in entry.counters},
            }
            for entry in entries
        ]
        await self._redis.script(scripts.POST, keys, json.dumps(encoded), milliseconds(remember_until))

    def _ledger_key(self, day: str) -> str:
        return f"{self._keys.books}:ledger:{day}"

    async def ledger(self, day: str) -> dict[str, Spend]:
        rows: dict[str, dict[str, int]] = defaultdict(dict)
        stored = await self._redis.command("HGETALL", self._ledger_key(day))
        for field, amount in stored.items():
            name, _, account = field.decode().partition(" ")
            rows[account][name] = int(amount)
        return {account: Spend(**fields) for account, fields in rows.items()}

    async def prune(self, now: float) -> None:
        await self._redis.script(scripts.PRUNE, self._budget_keys, now)
