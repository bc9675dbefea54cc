"""The store that replicas share, in Redis.

Logs are spread over 64 hash slots a tenant, each with its own index of what is due, so an append is one script. A
tenant's budgets and ledger share one slot, so a hold is taken from all its budgets at once.
"""

import asyncio
import hashlib
import json
import math
import ssl
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from redis import exceptions
from redis.asyncio import Redis, RedisCluster, SentinelConnectionPool

from runbrake.core.accounting.budgets import Level
from runbrake.core.accounting.ledger import Spend
from runbrake.core.types import clean
from runbrake.store.base import (
    MAX_NOTES,
    Entry,
    Head,
    Hold,
    Missed,
    Row,
    Store,
    Stored,
    StoreError,
    Times,
    counter_expiry,
    ledger_expiry,
)
from runbrake.store.redis import scripts
from runbrake.store.redis.quotas import RedisQuotas, grants_key

T = TypeVar("T")
MAX_CONNECTIONS = 32
SHARDS = 64
_SERVERLESS = "ElastiCache Serverless has no such setting, and evicts runbrake's keys at its storage limit"
SHARDS_A_SWEEP = 2
"""How many more shards each sweep reads, beside those that it knows to be due. They hold what a dead process left."""
_PREFIX = "runbrake:1"
"""The number is the version of the keys' layout. Each record has a format of its own, which may be higher."""


@cache
def _sha(script: str) -> str:
    return hashlib.sha1(script.encode(), usedforsecurity=False).hexdigest()


def _milliseconds(at: float) -> str:
    return str(math.ceil(at * 1000))


def _shard_of(trajectory: str) -> int:
    return zlib.crc32(trajectory.encode()) % SHARDS


def _by_slot(entries: Iterable[tuple[str, T]]) -> Iterable[list[tuple[str, T]]]:
    """Group the entries whose keys are sure to share a hash slot: they are equal, or start with the same `{tag}`."""
    groups = defaultdict(list)
    for key, value in entries:
        groups[key.partition("}")[0] if key.startswith("{") else key].append((key, value))
    return groups.values()


def _stored(item: bytes) -> Stored:
    token, _, data = item.partition(b" ")
    return Stored(token.decode(), data)


class RedisStore(Store):
    shared = True

    def __init__(self, client: Redis | RedisCluster, tenant: str, sentinels: Sequence[Redis] = ()) -> None:
        self._client = client
        self._sentinels = sentinels
        self._tenant = tenant
        self._tenant_prefix = f"{_PREFIX}:{{{tenant}}}"
        self._budget_keys = [f"{self._tenant_prefix}:{name}" for name in scripts.ACCOUNTING_KEYS]
        self.quotas = RedisQuotas(self._tenant_prefix, self._script)
        # A full pool raises, so without this queue a burst would look like an outage.
        self._connections = asyncio.Semaphore(MAX_CONNECTIONS)
        self._next_due = dict.fromkeys(range(SHARDS), 0.0)
        """The earliest due time that this process knows of in each shard."""
        self._sweeps = 0

    async def _command(self, *words: str | bytes | float, **options: Any) -> Any:
        task = asyncio.current_task()
        assert task is not None
        cancellations = task.cancelling()
        try:
            async with self._connections:
                answer = await self._client.execute_command(*words, **options)
                if self._connections.locked():
                    self.queue_moved_at = asyncio.get_running_loop().time()
                return answer
        except exceptions.NoScriptError:
            raise
        except (exceptions.RedisError, exceptions.RedisClusterException, OSError) as error:
            raise StoreError(_explain(error)) from None
        finally:
            # redis-py uses `wait_for`, which can swallow a cancellation on Python 3.11.
            if task.cancelling() > cancellations:
                raise asyncio.CancelledError

    async def _script(self, script: str, keys: Sequence[str], *arguments: str | bytes | float) -> Any:
        try:
            return await self._command("EVALSHA", _sha(script), len(keys), *keys, *arguments)
        except exceptions.NoScriptError:
            return await self._command("EVAL", script, len(keys), *keys, *arguments)

    def _shard(self, number: int) -> str:
        """Return the prefix of a shard's keys."""
        # Only the first braces of a key choose its slot, so those in an id do no harm.
        return f"{_PREFIX}:{{{self._tenant}:{number}}}"

    async def append(self, trajectory: str, head: Head, record: Stored | None, times: Times | None) -> Missed | None:
        number = _shard_of(trajectory)
        keys = [f"{self._shard(number)}:log:{trajectory}", f"{self._shard(number)}:due"]

        # The script takes an empty argument for one that is not given.
        data = b""
        due: float | str = ""
        expires = ""
        if record:
            data = b"%s %s" % (record.token.encode(), record.data)
        if times:
            expires = _milliseconds(times.expires)
            if times.due is not None:
                due = times.due

        missed = await self._script(scripts.APPEND, keys, trajectory, *head, data, due, expires)
        if times and times.due is not None:
            self._next_due[number] = min(self._next_due[number], times.due)
        if not missed:
            return None
        start, items = missed
        return Missed(start, [_stored(item) for item in items])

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
            flat = await self._command("ZRANGE", f"{self._shard(number)}:due", 0, limit, "WITHSCORES")
            times = {member.decode(): float(score) for member, score in zip(flat[::2], flat[1::2], strict=True)}
            self._next_due[number] = min([self._next_due[number], *times.values()])
            found += [trajectory for trajectory, at in times.items() if at <= now]
        return found[:limit]

    def _summary_keys(self, number: int) -> list[str]:
        return [f"{self._shard(number)}:{name}" for name in ("summaries", "written", "expiring")]

    async def summarise(self, rows: Sequence[Row]) -> None:
        by_shard: dict[int, list[str | bytes | float]] = defaultdict(list)
        for row in rows:
            by_shard[_shard_of(row.trajectory)] += (row.trajectory, row.at, _milliseconds(row.expires), row.data)
        writes = [self._script(scripts.SUMMARISE, self._summary_keys(shard), *flat) for shard, flat in by_shard.items()]
        await asyncio.gather(*writes)

    async def summaries(self, seen: dict[int, int], limit: int) -> list[Row]:
        page_size = max(1, limit // SHARDS)
        reads = [
            self._script(scripts.SUMMARIES, self._summary_keys(shard), seen.get(shard, 0), page_size)
            for shard in range(SHARDS)
        ]
        pages = await asyncio.gather(*reads)
        rows = []
        for number, page in enumerate(pages):
            for trajectory, written, stored in page:
                at, expires, data = stored.split(b" ", 2)
                rows.append(Row(trajectory.decode(), float(at), int(expires) / 1000, data))
                seen[number] = int(float(written))
        return rows

    def _note_key(self, key: str) -> str:
        return f"{_PREFIX}:note:{self._tenant}:{clean(key)}"

    async def note(self, entries: Sequence[tuple[str, str]], expires: float) -> None:
        until = _milliseconds(expires)
        writes = []
        for group in _by_slot(entries):
            keys = [self._note_key(key) for key, _ in group]
            writes.append(self._script(scripts.NOTE, keys, MAX_NOTES, until, *(clean(value) for _, value in group)))
        await asyncio.gather(*writes)

    async def notes_under(self, limits: Mapping[str, int]) -> dict[str, list[str]]:
        async def read(group: list[tuple[str, int]]) -> dict[str, list[str]]:
            keys = [self._note_key(key) for key, _ in group]
            rows = await self._script(scripts.NOTES_UNDER, keys, json.dumps([limit for _, limit in group]))
            # Lua counts from 1.
            return {group[place - 1][0]: [value.decode() for value in values] for place, values in rows}

        found: dict[str, list[str]] = {}
        for part in await asyncio.gather(*map(read, _by_slot(limits.items()))):
            found |= part
        return found

    async def notes(self, key: str, limit: int) -> list[str]:
        return [value.decode() for value in await self._command("LRANGE", self._note_key(key), 0, limit - 1)]

    async def take_note(self, key: str) -> str | None:
        value = await self._command("LPOP", self._note_key(key))
        return value.decode() if value else None

    async def levels(self, keys: Sequence[str]) -> list[Level]:
        grants = [grants_key(self._tenant_prefix, key) for key in keys]
        rows = await self._script(scripts.LEVELS, [*self._budget_keys, *grants], *keys)
        return [Level(int(used), int(held), granted=sum(map(int, granted))) for _, used, held, granted in rows]

    async def counters(self, limit: int) -> dict[str, Level]:
        rows = await self._script(scripts.COUNTERS, self._budget_keys, limit)
        return {key.decode(): Level(int(used), int(held)) for key, used, held in rows}

    async def reserve(self, hold: Hold) -> bool:
        stored = {
            "trajectory": hold.trajectory,
            "amount": str(hold.amount),
            "counters": [counter.key for counter in hold.counters],
            "limits": [str(counter.limit) for counter in hold.counters],
            "expiries": [str(counter_expiry(counter.key)) for counter in hold.counters],
        }
        return bool(await self._script(scripts.RESERVE, self._budget_keys, hold.key, json.dumps(stored), hold.check_at))

    async def release(self, key: str) -> None:
        await self._script(scripts.RELEASE, self._budget_keys, key)

    async def holds_to_check(self, now: float, again_at: float, limit: int) -> dict[str, str]:
        rows = await self._script(scripts.HOLDS_TO_CHECK, self._budget_keys, now, again_at, limit)
        return {key.decode(): trajectory.decode() for key, trajectory in rows}

    async def post(self, trajectory: str, entries: Sequence[Entry], remember_until: float, keep: float) -> None:
        keys = [*self._budget_keys, f"{self._tenant_prefix}:posted:{trajectory}"]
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
                "day_expires": _milliseconds(ledger_expiry(entry.day, keep)),
                "fields": {f"{name} {entry.account}": str(n) for name, n in entry.spend._asdict().items() if n},
                "cost": str(entry.spend.cost),
                "counters": {key: str(counter_expiry(key)) for key in entry.counters},
            }
            for entry in entries
        ]
        await self._script(scripts.POST, keys, json.dumps(encoded), _milliseconds(remember_until))

    def _ledger_key(self, day: str) -> str:
        return f"{self._tenant_prefix}:ledger:{day}"

    async def ledger(self, day: str) -> dict[str, Spend]:
        rows: dict[str, dict[str, int]] = defaultdict(dict)
        stored = await self._command("HGETALL", self._ledger_key(day))
        for field, amount in stored.items():
            name, _, account = field.decode().partition(" ")
            rows[account][name] = int(amount)
        return {account: Spend(**fields) for account, fields in rows.items()}

    async def prune(self, now: float) -> None:
        # All but the counters expires by itself.
        await self._script(scripts.PRUNE, self._budget_keys, now)

        # After a planned failover the old primary takes writes for ten seconds more, and only Sentinel knows.
        pool = getattr(self._client, "connection_pool", None)
        if isinstance(pool, SentinelConnectionPool):
            with suppress(exceptions.RedisError):
                await pool.get_master_address()  # type: ignore[no-untyped-call]

    async def ping(self) -> None:
        # This is a write, because a replica and a full server both answer PING.
        await self._command("SET", f"{self._tenant_prefix}:ping", 1, "EX", 60)

    async def risks(self) -> list[str]:
        options = {}
        if isinstance(self._client, RedisCluster):
            options["target_nodes"] = RedisCluster.PRIMARIES
        try:
            info = await self._command("INFO", "memory", **options)
        except StoreError:
            return [f"cannot read Redis's maxmemory-policy; make sure that it is noeviction. {_SERVERLESS}"]

        # One server answers with its settings, and a Cluster with those of each node.
        nodes = [info]
        if "maxmemory_policy" not in info:
            nodes = [node for node in info.values() if isinstance(node, dict)]
        policies = sorted({node.get("maxmemory_policy", "noeviction") for node in nodes} - {"noeviction"})
        return [
            f"Redis's maxmemory-policy is {name}, and an evicted key is a fresh budget; set noeviction. {_SERVERLESS}"
            for name in policies
        ]

    async def close(self) -> None:
        for client in (self._client, *self._sentinels):
            await client.aclose()


def _explain(error: BaseException) -> str:
    """Describe an error. Only the server's own words are quoted, since redis-py's can print a client's settings."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, exceptions.AuthenticationError):
            return "Redis did not accept the user or the password"
        if isinstance(cause, ssl.SSLError):
            return "the TLS handshake with Redis failed, or its certificate is not trusted"
        cause = cause.__cause__ or cause.__context__
    if isinstance(error, exceptions.ResponseError):
        return f"Redis answered: {str(error)[:200]}"
    return f"Redis cannot be reached ({type(error).__name__})"
