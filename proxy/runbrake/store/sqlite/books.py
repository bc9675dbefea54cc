"""Keeps the shared budgets and the ledger in SQLite."""

import json
import sqlite3
from collections.abc import Iterable, Sequence
from functools import cache

from runbrake.core.accounting.budgets import Level
from runbrake.core.accounting.ledger import Spend
from runbrake.store.books import Books, Entry, Hold, counter_expiry, ledger_expiry
from runbrake.store.sqlite.database import Database


def ledger_table(name: str) -> str:
    return f"""CREATE TABLE IF NOT EXISTS {name} (
        tenant TEXT, day TEXT, account TEXT,
        cost INTEGER, estimated INTEGER, calls INTEGER, input INTEGER, output INTEGER, expires REAL,
        PRIMARY KEY (tenant, day, account))"""


@cache
def add_to_ledger(table: str) -> str:
    return f"""INSERT INTO {table} VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (tenant, day, account)
        DO UPDATE SET {", ".join(f"{name} = {name} + excluded.{name}" for name in Spend._fields)}"""


def is_new_posting(db: sqlite3.Connection, tenant: str, trajectory: str, posting: str, remember_until: float) -> bool:
    """Take a posting's id, and return whether this is the first time."""
    row = tenant, trajectory, posting, remember_until
    return db.execute("INSERT OR IGNORE INTO posted VALUES (?, ?, ?, ?)", row).rowcount > 0


def granted(db: sqlite3.Connection, tenant: str, counter: str, now: float) -> dict[float, int]:
    """Return what a counter of either kind has been granted beyond `now`, by when that ends."""
    query = "SELECT ends, amount FROM grant_amounts WHERE tenant = ? AND counter = ? AND ends > ?"
    return dict(db.execute(query, (tenant, counter, now)))


EXPIRING = ("counters", "posted", "ledger")
SCHEMA = (
    """CREATE TABLE counters (
        tenant TEXT, key TEXT, used INTEGER, held INTEGER, expires REAL, PRIMARY KEY (tenant, key))""",
    """CREATE TABLE holds (
        tenant TEXT, key TEXT, trajectory TEXT, amount INTEGER, counters TEXT, check_at REAL,
        PRIMARY KEY (tenant, key))""",
    "CREATE TABLE posted (tenant TEXT, trajectory TEXT, id TEXT, expires REAL, PRIMARY KEY (tenant, trajectory, id))",
    ledger_table("ledger"),
    *(f"CREATE INDEX {table}_expires ON {table} (expires)" for table in EXPIRING),
)
_ADD_TO_COUNTER = """INSERT INTO counters VALUES (?, ?, ?, ?, ?)
    ON CONFLICT (tenant, key) DO UPDATE SET used = used + excluded.used, held = held + excluded.held"""


class SqliteBooks(Books):
    def __init__(self, database: Database, tenant: str) -> None:
        self._database = database
        self._db = database.connection
        self._tenant = tenant

    async def levels(self, keys: Sequence[str]) -> list[Level]:
        return await self._database.retry_while_locked(lambda: self._levels(keys))

    async def counters(self, limit: int) -> dict[str, Level]:
        return await self._database.retry_while_locked(lambda: self._counters(limit))

    async def reserve(self, hold: Hold) -> bool:
        return await self._database.transact(lambda: self._reserve(hold))

    async def release(self, key: str) -> None:
        await self._database.transact(lambda: self._release(key))

    async def holds_to_check(self, now: float, again_at: float, limit: int) -> dict[str, str]:
        return await self._database.transact(lambda: self._holds_to_check(now, again_at, limit))

    async def post(self, trajectory: str, entries: Sequence[Entry], remember_until: float, keep: float) -> None:
        await self._database.transact(lambda: self._post(trajectory, entries, remember_until, keep))

    async def ledger(self, day: str) -> dict[str, Spend]:
        return await self._database.retry_while_locked(lambda: self._ledger(day))

    def _run(self, statement: str, *values: object) -> sqlite3.Cursor:
        """Run a statement whose first parameter is the tenant."""
        return self._db.execute(statement, (self._tenant, *values))

    def _add(self, keys: Iterable[str], change: Level) -> None:
        for key in keys:
            self._run(_ADD_TO_COUNTER, key, change.used, change.held, counter_expiry(key))

    def _levels(self, keys: Sequence[str]) -> list[Level]:
        return [self._level(key)._replace(granted=self._granted(key)) for key in keys]

    def _granted(self, key: str) -> int:
        # All the grants of a plain counter end with its period, so the time does not matter.
        return sum(granted(self._db, self._tenant, key, now=0).values())

    def _level(self, key: str) -> Level:
        row = self._run("SELECT used, held FROM counters WHERE tenant = ? AND key = ?", key).fetchone()
        if row is None:
            return Level()
        return Level(*row)

    def _counters(self, limit: int) -> dict[str, Level]:
        rows = self._run("SELECT key, used, held FROM counters WHERE tenant = ? ORDER BY expires DESC LIMIT ?", limit)
        return {key: Level(used, held) for key, used, held in rows}

    def _reserve(self, hold: Hold) -> bool:
        # The hold is there already if this is a second try.
        if self._run("SELECT 1 FROM holds WHERE tenant = ? AND key = ?", hold.key).fetchone():
            return True
        for counter in hold.counters:
            level = self._level(counter.key)
            if level.used + level.held + hold.amount > counter.limit:
                return False

        keys = [counter.key for counter in hold.counters]
        row = hold.key, hold.trajectory, hold.amount, json.dumps(keys), hold.check_at
        self._run("INSERT INTO holds VALUES (?, ?, ?, ?, ?, ?)", *row)
        self._add(keys, Level(held=hold.amount))
        return True

    def _release(self, key: str) -> None:
        row = self._run("SELECT amount, counters FROM holds WHERE tenant = ? AND key = ?", key).fetchone()
        if row is None:
            return
        amount, counters = row
        self._run("DELETE FROM holds WHERE tenant = ? AND key = ?", key)
        self._add(json.loads(counters), Level(held=-amount))

    def _holds_to_check(self, now: float, again_at: float, limit: int) -> dict[str, str]:
        query = "SELECT key, trajectory FROM holds WHERE tenant = ? AND check_at <= ? LIMIT ?"
        update = "UPDATE holds SET check_at = ? WHERE tenant = ? AND key = ?"
        found = dict(self._run(query, now, limit))
        for key in found:
            self._db.execute(update, (again_at, self._tenant, key))
        return found

    def _post(self, trajectory: str, entries: Sequence[Entry], remember_until: float, keep: float) -> None:
        for entry in entries:
            self._release(entry.releases)
            is_new = is_new_posting(self._db, self._tenant, trajectory, entry.id, remember_until)
            if is_new and any(entry.spend):
                self._add(entry.counters, Level(used=entry.spend.cost))
                expires = ledger_expiry(entry.day, keep)
                self._run(add_to_ledger("ledger"), entry.day, entry.account, *entry.spend, expires)

    def _ledger(self, day: str) -> dict[str, Spend]:
        rows = self._run(f"SELECT account, {', '.join(Spend._fields)} FROM ledger WHERE tenant = ? AND day = ?", day)
        return {account: Spend(*spend) for account, *spend in rows}
