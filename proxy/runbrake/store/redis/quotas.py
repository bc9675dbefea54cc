"""Keeps the quotas, grants, facts and ledger by end user in Redis, in the hash slot of the tenant's other budgets.

Each counter is a hash of its own, from a part's end to its amount, so Redis expires it with no sweep. A day's
ledger is a hash from an account to its amounts, with spaces between.
"""

import json
import math
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from runbrake.core.accounting.budgets import Level, Slot
from runbrake.core.accounting.ledger import Spend
from runbrake.store.books import ledger_expiry
from runbrake.store.quotas import (
    BOARD_SIZE,
    GRACE,
    GRANTS_LISTED,
    LEDGER_PAGE,
    MAX_GRANT_ENDS,
    MAX_GRANTED,
    NewGrant,
    QuotaEntry,
    Quotas,
    board_of,
)
from runbrake.store.redis import book_scripts
from runbrake.store.redis import quota_scripts as scripts
from runbrake.store.redis.keys import milliseconds

Command = Callable[..., Awaitable[Any]]


def grants_key(tenant_prefix: str, counter: str) -> str:
    return f"{tenant_prefix}:grants:amounts:{counter}"


class RedisQuotas(Quotas):
    def __init__(self, tenant_prefix: str, script: Command) -> None:
        self._tenant_prefix = tenant_prefix
        self._prefix = f"{tenant_prefix}:quota"
        self._script = script
        # Holds are kept as those of plain counters are, under keys that an older release does not sweep.
        self.hold_keys = [f"{self._prefix}:{name}" for name in book_scripts.ACCOUNTING_KEYS]

    def _counter_key(self, counter: str) -> str:
        return f"{self._prefix}:counter:{counter}"

    def _board_key(self, board: str) -> str:
        return f"{self._prefix}:board:{board}"

    def _ledger_key(self, day: str) -> str:
        return f"{self._tenant_prefix}:user-ledger:{day}"

    def _fact_key(self, key: str) -> str:
        return f"{self._prefix}:fact:{key}"

    def _records_key(self, counter: str) -> str:
        return f"{self._tenant_prefix}:grants:records:{counter}"

    def _granted_key(self, budget: str) -> str:
        return f"{self._tenant_prefix}:grants:counters:{budget}"

    def describe(self, slot: Slot, keys: list[str]) -> dict[str, object]:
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
        keys = [*self.hold_keys, *map(self._counter_key, counters)]
        keys += [grants_key(self._tenant_prefix, counter) for counter in counters]
        levels = []
        for held, flat, grants in json.loads(await self._script(scripts.QUOTA_LEVELS, keys, *counters)):
            parts = {float(ends): int(amount) for ends, amount in _pairs(flat)}
            granted = sum(int(amount) for ends, amount in _pairs(grants) if float(ends) > now)
            levels.append(Level.of_parts(parts, int(held), now, granted))
        return levels

    async def fullest(self, board: str) -> list[str]:
        return [counter.decode() for counter in await self._script(scripts.QUOTA_BOARD, [self._board_key(board)])]

    async def release(self, key: str) -> None:
        await self._script(book_scripts.RELEASE, self.hold_keys, key)

    async def holds_to_check(self, now: float, again_at: float, limit: int) -> dict[str, str]:
        rows = await self._script(book_scripts.HOLDS_TO_CHECK, self.hold_keys, now, again_at, limit)
        return {key.decode(): trajectory.decode() for key, trajectory in rows}

    async def post(
        self, trajectory: str, entries: Sequence[QuotaEntry], now: float, remember_until: float, keep: float
    ) -> None:
        keys = [*self.hold_keys, f"{self._tenant_prefix}:posted:{trajectory}"]
        # Each slot is sent once, and an entry has the places of its own, as Lua counts them.
        distinct = {slot.key: slot for entry in entries for slot in entry.slots}
        places = {key: place for place, key in enumerate(distinct, 1)}
        described = [self.describe(slot, keys) for slot in distinct.values()]
        encoded = []
        for entry in entries:
            slots = [places[slot.key] for slot in entry.slots]
            fields = {"id": entry.id, "releases": entry.releases, "amount": str(entry.amount), "slots": slots}
            ledger: dict[str, object] = {}
            if entry.account:
                ledger["day"] = _add_key(keys, self._ledger_key(entry.day))
                ledger["day_expires"] = str(math.ceil(ledger_expiry(entry.day, keep)))
                ledger |= {"account": entry.account, "spend": list(map(str, entry.spend))}
            encoded.append(fields | ledger)
        arguments = now, BOARD_SIZE, json.dumps(encoded), milliseconds(remember_until), GRACE, json.dumps(described)
        await self._script(scripts.QUOTA_POST, keys, *arguments)

    async def ledger_page(self, day: str, cursor: str) -> tuple[Mapping[str, Spend], str]:
        found = await self._script(scripts.SCAN_HASH, [self._ledger_key(day)], cursor or "0", LEDGER_PAGE)
        following, words = json.loads(found)
        page = {account: Spend(*map(int, amounts.split())) for account, amounts in _pairs(words)}
        if following == "0":
            return page, ""
        return page, following

    async def set_fact(self, key: str, value: str, expires: float, replace: bool) -> None:
        await self._script(scripts.SET_FACT, [self._fact_key(key)], value, math.ceil(expires), int(replace))

    async def facts(self, keys: Sequence[str]) -> list[str | None]:
        if not keys:
            return []
        values = await self._script(scripts.FACTS, [self._fact_key(key) for key in keys])
        return [None if value is None else value.decode() for value in values]

    async def fact_unless(self, key: str, start: str) -> str | None:
        value = await self._script(scripts.FACT_UNLESS, [self._fact_key(key)], start)
        return None if value is None else value.decode()

    async def swap_fact(self, key: str, old: str, new: str, expires: float) -> bool:
        return bool(await self._script(scripts.SWAP_FACT, [self._fact_key(key)], old, new, math.ceil(expires)))

    async def grant(self, grant: NewGrant, now: float) -> str | None:
        keys = [
            grants_key(self._tenant_prefix, grant.counter),
            self._records_key(grant.counter),
            self._granted_key(grant.budget),
            self._fact_key(grant.receipt_key),
        ]
        whole = grant._replace(receipt_expires=math.ceil(grant.receipt_expires))
        encoded = json.dumps({name: str(value) for name, value in whole._asdict().items()})
        bounds = GRANTS_LISTED, MAX_GRANT_ENDS, MAX_GRANTED, GRACE
        receipt = await self._script(scripts.GRANT, keys, encoded, now, *bounds)
        return None if receipt is None else receipt.decode()

    async def granted_counters(self, budget: str, now: float, limit: int) -> list[str]:
        counters = await self._script(scripts.GRANTED_COUNTERS, [self._granted_key(budget)], now, limit)
        return [counter.decode() for counter in counters]

    async def grant_records(self, counters: Sequence[str]) -> list[list[str]]:
        lists = await self._script(scripts.GRANT_RECORDS, [self._records_key(counter) for counter in counters])
        return [[record.decode() for record in records] for records in lists]


def _pairs(flat: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Return the fields and values of a hash that a script has encoded. An empty one comes as an empty object."""
    words = list(flat)
    return zip(words[::2], words[1::2], strict=True)


def _add_key(keys: list[str], key: str) -> int:
    """Add a key to those of a script, and return its place as Lua counts it."""
    if key not in keys:
        keys.append(key)
    return keys.index(key) + 1
