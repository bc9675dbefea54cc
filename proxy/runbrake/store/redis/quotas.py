"""Keeps the quotas and the ledger by end user in Redis, in the hash slot of the tenant's other budgets.

Each counter is a hash of its own, from a part's end to its amount, so Redis expires it with no sweep. A day's
ledger is a hash from an account to its amounts, with spaces between.
"""

import json
import math
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from runbrake.core.accounting.budgets import Level, Slot
from runbrake.core.accounting.ledger import Spend
from runbrake.store.base import ledger_expiry
from runbrake.store.quotas import BOARD_SIZE, GRACE, LEDGER_PAGE, QuotaEntry, QuotaHold, Quotas, board_of
from runbrake.store.redis import scripts

Command = Callable[..., Awaitable[Any]]


class RedisQuotas(Quotas):
    def __init__(self, tenant_prefix: str, script: Command) -> None:
        self._tenant_prefix = tenant_prefix
        self._prefix = f"{tenant_prefix}:quota"
        self._script = script
        # Holds are kept as those of plain counters are, under keys that an older release does not sweep.
        self._hold_keys = [f"{self._prefix}:{name}" for name in scripts.ACCOUNTING_KEYS]

    def _counter_key(self, counter: str) -> str:
        return f"{self._prefix}:counter:{counter}"

    def _board_key(self, board: str) -> str:
        return f"{self._prefix}:board:{board}"

    def _ledger_key(self, day: str) -> str:
        return f"{self._tenant_prefix}:user-ledger:{day}"

    def _describe(self, slot: Slot, keys: list[str]) -> dict[str, object]:
        """Add the slot's keys to those of a script, and return the slot as the script takes it."""
        board = board_of(slot)
        return {
            "counter": slot.counter,
            "ends": repr(slot.ends),
            "parts": _add_key(keys, self._counter_key(slot.counter)),
            "board": _add_key(keys, self._board_key(board.key)),
            "board_expires": str(math.ceil(board.expires)),
        }

    async def levels(self, counters: Sequence[str], now: float) -> list[Level]:
        keys = [*self._hold_keys, *map(self._counter_key, counters)]
        levels = []
        for held, flat in json.loads(await self._script(scripts.QUOTA_LEVELS, keys, *counters)):
            parts = {float(ends): int(amount) for ends, amount in _pairs(flat)}
            levels.append(Level.of_parts(parts, int(held), now))
        return levels

    async def fullest(self, board: str) -> list[str]:
        return [counter.decode() for counter in await self._script(scripts.QUOTA_BOARD, [self._board_key(board)])]

    async def reserve(self, hold: QuotaHold, now: float) -> bool:
        keys = list(self._hold_keys)
        slots = [self._describe(slot, keys) | {"limit": str(limit)} for slot, limit in hold.limits]
        counters = [slot.counter for slot, _ in hold.limits]
        stored = json.dumps({"trajectory": hold.trajectory, "amount": str(hold.amount), "counters": counters})
        arguments = now, BOARD_SIZE, hold.key, stored, hold.check_at, json.dumps(slots)
        return bool(await self._script(scripts.QUOTA_RESERVE, keys, *arguments))

    async def release(self, key: str) -> None:
        await self._script(scripts.RELEASE, self._hold_keys, key)

    async def holds_to_check(self, now: float, again_at: float, limit: int) -> dict[str, str]:
        rows = await self._script(scripts.HOLDS_TO_CHECK, self._hold_keys, now, again_at, limit)
        return {key.decode(): trajectory.decode() for key, trajectory in rows}

    async def post(
        self, trajectory: str, entries: Sequence[QuotaEntry], now: float, remember_until: float, keep: float
    ) -> None:
        keys = [*self._hold_keys, f"{self._tenant_prefix}:posted:{trajectory}"]
        encoded = []
        for entry in entries:
            slots = [self._describe(slot, keys) for slot in entry.slots]
            fields = {"id": entry.id, "releases": entry.releases, "amount": str(entry.amount), "slots": slots}
            ledger: dict[str, object] = {}
            if entry.account:
                ledger["day"] = _add_key(keys, self._ledger_key(entry.day))
                ledger["day_expires"] = str(math.ceil(ledger_expiry(entry.day, keep)))
                ledger |= {"account": entry.account, "spend": list(map(str, entry.spend))}
            encoded.append(fields | ledger)
        arguments = now, BOARD_SIZE, json.dumps(encoded), math.ceil(remember_until), GRACE
        await self._script(scripts.QUOTA_POST, keys, *arguments)

    async def ledger_page(self, day: str, cursor: str) -> tuple[Mapping[str, Spend], str]:
        found = await self._script(scripts.SCAN_HASH, [self._ledger_key(day)], cursor or "0", LEDGER_PAGE)
        following, words = json.loads(found)
        page = {account: Spend(*map(int, amounts.split())) for account, amounts in _pairs(words)}
        if following == "0":
            return page, ""
        return page, following

    async def set_fact(self, key: str, value: str, expires: float, replace: bool) -> None:
        await self._script(scripts.SET_FACT, [f"{self._prefix}:fact:{key}"], value, math.ceil(expires), int(replace))

    async def facts(self, keys: Sequence[str]) -> list[str | None]:
        if not keys:
            return []
        values = await self._script(scripts.FACTS, [f"{self._prefix}:fact:{key}" for key in keys])
        return [None if value is None else value.decode() for value in values]


def _pairs(flat: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Return the fields and values of a hash that a script has encoded. An empty one comes as an empty object."""
    words = list(flat)
    return zip(words[::2], words[1::2], strict=True)


def _add_key(keys: list[str], key: str) -> int:
    """Add a key to those of a script, and return its place as Lua counts it."""
    keys.append(key)
    return len(keys)
