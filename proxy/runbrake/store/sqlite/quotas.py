"""Keeps the quotas, grants, facts and ledger by end user in SQLite."""

import sqlite3
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Protocol, TypeVar

from runbrake.core.accounting.budgets import Level, Slot
from runbrake.core.accounting.ledger import Spend
from runbrake.store.books import Hold, ledger_expiry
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
from runbrake.store.sqlite.postings import add_to_ledger, granted, is_new_posting, ledger_table, remember_postings

T = TypeVar("T")
EXPIRING = ("quota_parts", "quota_boards", "user_ledger", "facts", "grant_amounts", "grant_records")
SCHEMA = (
    """CREATE TABLE IF NOT EXISTS quota_parts (
        tenant TEXT, counter TEXT, ends REAL, amount INTEGER, expires REAL, PRIMARY KEY (tenant, counter, ends))""",
    """CREATE TABLE IF NOT EXISTS quota_holds (
        tenant TEXT, key TEXT, counter TEXT, trajectory TEXT, amount INTEGER, check_at REAL,
        PRIMARY KEY (tenant, key, counter))""",
    "CREATE INDEX IF NOT EXISTS quota_holds_counter ON quota_holds (tenant, counter, amount)",
    """CREATE TABLE IF NOT EXISTS quota_boards (
        tenant TEXT, board TEXT, counter TEXT, used INTEGER, expires REAL, PRIMARY KEY (tenant, board, counter))""",
    "CREATE INDEX IF NOT EXISTS quota_boards_used ON quota_boards (tenant, board, used)",
    ledger_table("user_ledger"),
    "CREATE TABLE IF NOT EXISTS facts (tenant TEXT, key TEXT, value TEXT, expires REAL, PRIMARY KEY (tenant, key))",
    """CREATE TABLE IF NOT EXISTS grant_amounts (
        tenant TEXT, counter TEXT, ends REAL, budget TEXT, amount INTEGER, expires REAL,
        PRIMARY KEY (tenant, counter, ends))""",
    """CREATE TABLE IF NOT EXISTS grant_records (
        number INTEGER PRIMARY KEY, tenant TEXT, counter TEXT, record TEXT, expires REAL)""",
    "CREATE INDEX IF NOT EXISTS grant_records_counter ON grant_records (tenant, counter)",
    *(f"CREATE INDEX IF NOT EXISTS {table}_expires ON {table} (expires)" for table in EXPIRING),
)
"""These are added to a file that lacks them, with no change of version, since an older release can ignore them."""
_ADD_TO_PART = """INSERT INTO quota_parts VALUES (?, ?, ?, ?, ?)
    ON CONFLICT (tenant, counter, ends) DO UPDATE SET amount = amount + excluded.amount"""
_ADD_TO_GRANTED = """INSERT INTO grant_amounts VALUES (?, ?, ?, ?, ?, ?)
    ON CONFLICT (tenant, counter, ends) DO UPDATE SET amount = amount + excluded.amount"""
_DROP_OLDER_RECORDS = """DELETE FROM grant_records WHERE number IN (
    SELECT number FROM grant_records WHERE tenant = ? AND counter = ? ORDER BY number DESC LIMIT -1 OFFSET ?)"""


class Runner(Protocol):
    def __call__(self, work: Callable[[], T]) -> Awaitable[T]: ...


class SqliteQuotas(Quotas):
    def __init__(self, db: sqlite3.Connection, tenant: str, read: Runner, write: Runner) -> None:
        """`write` runs its work in a transaction."""
        self._db = db
        self._tenant = tenant
        self._read = read
        self._write = write

    def _run(self, statement: str, *values: object) -> sqlite3.Cursor:
        """Run a statement whose first parameter is the tenant."""
        return self._db.execute(statement, (self._tenant, *values))

    async def levels(self, counters: Sequence[str], now: float) -> list[Level]:
        def with_grants(counter: str) -> Level:
            grants = granted(self._db, self._tenant, counter, now)
            return self.level(counter, now)._replace(granted=sum(grants.values()))

        return await self._read(lambda: [with_grants(counter) for counter in counters])

    def level(self, counter: str, now: float) -> Level:
        # The holds are read first. If another process settles one in between, it counts twice, and is not missed.
        [held] = self._run("SELECT sum(amount) FROM quota_holds WHERE tenant = ? AND counter = ?", counter).fetchone()
        query = "SELECT ends, amount FROM quota_parts WHERE tenant = ? AND counter = ? AND ends > ?"
        return Level.of_parts(dict(self._run(query, counter, now)), held or 0, now)

    async def fullest(self, board: str) -> list[str]:
        query = "SELECT counter FROM quota_boards WHERE tenant = ? AND board = ? ORDER BY used DESC LIMIT ?"
        return await self._read(lambda: [counter for (counter,) in self._run(query, board, BOARD_SIZE)])

    def rank(self, slot: Slot, used: int) -> None:
        board = board_of(slot)
        row = board.key, slot.counter, used, board.expires
        self._run("INSERT OR REPLACE INTO quota_boards VALUES (?, ?, ?, ?, ?)", *row)

    def has_hold(self, key: str) -> bool:
        return self._run("SELECT 1 FROM quota_holds WHERE tenant = ? AND key = ?", key).fetchone() is not None

    def add_hold(self, hold: Hold) -> None:
        """Store a hold on quotas alone, within a transaction of the books."""
        for counter in hold.counters:
            row = hold.key, counter.slot.counter, hold.trajectory, hold.amount, hold.check_at
            self._run("INSERT INTO quota_holds VALUES (?, ?, ?, ?, ?, ?)", *row)

    async def release(self, key: str) -> None:
        await self._write(lambda: self.drop_hold(key))

    def drop_hold(self, key: str) -> None:
        self._run("DELETE FROM quota_holds WHERE tenant = ? AND key = ?", key)

    async def holds_to_check(self, now: float, again_at: float, limit: int) -> dict[str, str]:
        def take() -> dict[str, str]:
            query = "SELECT key, trajectory FROM quota_holds WHERE tenant = ? AND check_at <= ? LIMIT ?"
            found = dict(self._run(query, now, limit))
            for key in found:
                self._run("UPDATE quota_holds SET check_at = ?3 WHERE tenant = ?1 AND key = ?2", key, again_at)
            return found

        return await self._write(take)

    async def post(
        self, trajectory: str, entries: Sequence[QuotaEntry], now: float, remember_until: float, keep: float
    ) -> None:
        def add_all() -> None:
            remember_postings(self._db, self._tenant, trajectory, remember_until)
            changed = {}
            for entry in entries:
                self.drop_hold(entry.releases)
                if is_new_posting(self._db, self._tenant, trajectory, entry.id, remember_until):
                    self._add(entry, keep)
                    changed.update({slot.key: slot for slot in entry.slots})
            for slot in changed.values():
                self.rank(slot, self.level(slot.counter, now).used)

        await self._write(add_all)

    def _add(self, entry: QuotaEntry, keep: float) -> None:
        for slot in entry.slots:
            self._run(_ADD_TO_PART, slot.counter, slot.ends, entry.amount, slot.ends + GRACE)
        if entry.account:
            expires = ledger_expiry(entry.day, keep)
            self._run(add_to_ledger("user_ledger"), entry.day, entry.account, *entry.spend, expires)

    async def ledger_page(self, day: str, cursor: str) -> tuple[Mapping[str, Spend], str]:
        query = f"""SELECT account, {", ".join(Spend._fields)} FROM user_ledger
            WHERE tenant = ? AND day = ? AND account > ? ORDER BY account LIMIT {LEDGER_PAGE}"""
        rows = await self._read(lambda: self._run(query, day, cursor).fetchall())
        page = {account: Spend(*spend) for account, *spend in rows}
        if len(rows) < LEDGER_PAGE:
            return page, ""
        return page, rows[-1][0]

    def _fact(self, key: str) -> str | None:
        row = self._run("SELECT value FROM facts WHERE tenant = ? AND key = ?", key).fetchone()
        return row[0] if row else None

    def _set_fact(self, key: str, value: str, expires: float, replace: bool = True) -> None:
        self._run(f"INSERT OR {'REPLACE' if replace else 'IGNORE'} INTO facts VALUES (?, ?, ?, ?)", key, value, expires)

    async def set_fact(self, key: str, value: str, expires: float, replace: bool) -> None:
        await self._write(lambda: self._set_fact(key, value, expires, replace))

    async def facts(self, keys: Sequence[str]) -> list[str | None]:
        return await self._read(lambda: [self._fact(key) for key in keys])

    async def fact_unless(self, key: str, start: str) -> str | None:
        value = await self._read(lambda: self._fact(key)) or ""
        return None if value.startswith(start) else value

    async def swap_fact(self, key: str, old: str, new: str, expires: float) -> bool:
        def swap() -> bool:
            if (self._fact(key) or "") not in (old, new):
                return False
            self._set_fact(key, new, expires)
            return True

        return await self._write(swap)

    async def grant(self, grant: NewGrant, now: float) -> str | None:
        return await self._write(lambda: self._grant(grant, now))

    def _grant(self, grant: NewGrant, now: float) -> str | None:
        earlier = self._fact(grant.receipt_key)
        if earlier:
            return earlier
        in_force = granted(self._db, self._tenant, grant.counter, now)
        if sum(in_force.values()) + grant.amount > MAX_GRANTED or len(in_force) >= MAX_GRANT_ENDS:
            return None

        expires = grant.ends + GRACE
        self._set_fact(grant.receipt_key, grant.receipt, grant.receipt_expires)
        self._run(_ADD_TO_GRANTED, grant.counter, grant.ends, grant.budget, grant.amount, expires)
        self._run("INSERT INTO grant_records VALUES (NULL, ?, ?, ?, ?)", grant.counter, grant.record, expires)
        self._run(_DROP_OLDER_RECORDS, grant.counter, GRANTS_LISTED)
        return grant.receipt

    async def granted_counters(self, budget: str, now: float, limit: int) -> list[str]:
        query = """SELECT counter FROM grant_amounts WHERE tenant = ? AND budget = ? AND ends > ?
            GROUP BY counter ORDER BY max(ends) DESC LIMIT ?"""
        return await self._read(lambda: [counter for (counter,) in self._run(query, budget, now, limit)])

    async def grant_records(self, counters: Sequence[str]) -> list[list[str]]:
        query = "SELECT record FROM grant_records WHERE tenant = ? AND counter = ? ORDER BY number DESC"
        return await self._read(lambda: [[record for (record,) in self._run(query, each)] for each in counters])
