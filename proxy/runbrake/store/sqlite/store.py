"""The embedded store, in one SQLite file.

Calls run on the event loop: an append takes less time than a hand-over to a thread. With a write-ahead log and
`synchronous = NORMAL`, a commit survives the death of the process, and a power cut can lose the last ones.
"""

import asyncio
import json
import os
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from runbrake.core.accounting.budgets import Level
from runbrake.core.accounting.ledger import Spend
from runbrake.core.types import clean
from runbrake.store.base import MAX_NOTES, PATIENCE, Entry, Head, Hold, Missed, Row, Store, Stored, StoreError, Times
from runbrake.store.sqlite import accounting, quotas

T = TypeVar("T")
_APPLICATION_ID = 0x52424B31
_VERSION = 1
"""The version of the tables. Each record has a format of its own, which may be higher."""
_PRUNE_BATCH = 2000
_SCHEMA = (
    """CREATE TABLE trajectories (
        number INTEGER PRIMARY KEY, tenant TEXT NOT NULL, id TEXT NOT NULL,
        due REAL, expires REAL NOT NULL, UNIQUE (tenant, id))""",
    "CREATE INDEX trajectories_due ON trajectories (tenant, due) WHERE due IS NOT NULL",
    "CREATE INDEX trajectories_expires ON trajectories (expires)",
    """CREATE TABLE records (
        trajectory INTEGER NOT NULL REFERENCES trajectories ON DELETE CASCADE,
        position INTEGER NOT NULL, token TEXT NOT NULL, data BLOB NOT NULL, PRIMARY KEY (trajectory, position))""",
    "CREATE TABLE notes (number INTEGER PRIMARY KEY, tenant TEXT, key TEXT, value TEXT, expires REAL)",
    "CREATE INDEX notes_key ON notes (tenant, key)",
    "CREATE INDEX notes_expires ON notes (expires)",
    *accounting.SCHEMA,
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {_VERSION}",
)
_HEAD = """SELECT number, position + 1, token FROM trajectories JOIN records ON trajectory = number
    WHERE tenant = ? AND id = ? ORDER BY position DESC LIMIT 1"""
_APPEND_IF_DUE_EARLIER = """INSERT OR IGNORE INTO records VALUES (
    (SELECT number FROM trajectories JOIN records ON trajectory = number
        WHERE tenant = ? AND id = ? AND position = ? AND token = ? AND due > ? AND due <= ?),
    ?, ?, ?)"""
"""It adds nothing unless the log ends at the given head: the number is null, or else the position is taken."""
_DERIVED = (
    """CREATE TABLE IF NOT EXISTS summaries (
        number INTEGER PRIMARY KEY AUTOINCREMENT, tenant TEXT, id TEXT, at REAL, expires REAL, data BLOB,
        UNIQUE (tenant, id))""",
    "CREATE INDEX IF NOT EXISTS summaries_expires ON summaries (expires)",
)
"""What can be made again from the logs. It is added to a file that lacks it, with no change of version."""
_SETTINGS = ("journal_mode = WAL", "synchronous = NORMAL", "foreign_keys = ON", "journal_size_limit = 8388608")


class SqliteStore(Store):
    shared = False

    def __init__(self, db: sqlite3.Connection, tenant: str) -> None:
        self._db = db
        self._tenant = tenant
        self._has_pruned = False
        self._accounting = accounting.SqliteAccounting(db, tenant)
        self.quotas = quotas.SqliteQuotas(db, tenant, self._retry_while_locked, self._transact)

    @classmethod
    async def open(cls, path: Path | None, tenant: str) -> Self:
        """Open the file, and create it if need be. With no path, the store is in memory."""
        try:
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
                if not path.exists():
                    # Only its owner may read it, since it holds parts of conversations.
                    os.close(os.open(path, os.O_CREAT, 0o600))
            store = cls(sqlite3.connect(path or ":memory:", isolation_level=None, timeout=0), tenant)
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"cannot open {path}: {getattr(error, 'strerror', error)}") from None
        try:
            await store._retry_while_locked(store._prepare)
        except StoreError as error:
            await store.close()
            raise StoreError(f"cannot use {path}: {error.problem}") from None
        return store

    def _prepare(self) -> None:
        self._db.execute("PRAGMA auto_vacuum = INCREMENTAL")
        self._in_transaction(self._check_schema)
        for setting in _SETTINGS:
            self._db.execute(f"PRAGMA {setting}")

    def _check_schema(self) -> None:
        if not self._db.execute("SELECT 1 FROM sqlite_master").fetchone():
            for statement in _SCHEMA:
                self._db.execute(statement)
        if self._db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise StoreError("it is another program's database")
        version = self._db.execute("PRAGMA user_version").fetchone()[0]
        if version != _VERSION:
            raise StoreError(f"it has format {version}, from a later runbrake; this one reads format {_VERSION}")
        for statement in (*_DERIVED, *quotas.SCHEMA):
            self._db.execute(statement)

        # Each table is read, so that gross damage shows at the start and not at a request.
        for (table,) in self._db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            self._db.execute(f"SELECT * FROM {table} LIMIT 1").fetchall()

    async def _retry_while_locked(self, work: Callable[[], T]) -> T:
        """Do the work once no other process holds the file's lock. SQLite's own wait would block the event loop."""
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                return work()
            except (sqlite3.Error, OverflowError) as error:
                busy = getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
                if not busy or time.monotonic() > deadline:
                    raise StoreError(str(error)) from None
            await asyncio.sleep(0.002)

    def _in_transaction(self, work: Callable[[], T]) -> T:
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            return work()

    async def _transact(self, work: Callable[[], T]) -> T:
        return await self._retry_while_locked(lambda: self._in_transaction(work))

    async def append(self, trajectory: str, head: Head, record: Stored | None, times: Times | None) -> Missed | None:
        # An earlier due time may stand, since the look that it causes sets both times. So the usual append is one
        # statement, which saves three pages a write.
        if record and times:
            at_head = (self._tenant, trajectory, head.length - 1, head.token)
            values = (*at_head, time.time(), times.due, head.length, *record)
            if await self._retry_while_locked(lambda: self._db.execute(_APPEND_IF_DUE_EARLIER, values).rowcount):
                return None
        return await self._transact(lambda: self._append(trajectory, head, record, times))

    def _append(self, trajectory: str, head: Head, record: Stored | None, times: Times | None) -> Missed | None:
        row = self._db.execute(_HEAD, (self._tenant, trajectory)).fetchone()
        if row is None:
            row = (None, *Head())
        number, length, token = row

        if (length, token) != head:
            missed = self._missed(number, head)
            is_stored_already = missed.start == head.length and missed.records[:1] == [record]
            if is_stored_already:
                return None
            return missed

        if record and number is None:
            insert = "INSERT INTO trajectories (tenant, id, due, expires) VALUES (?, ?, ?, ?)"
            first_times = times or Times(due=None, expires=0)
            number = self._db.execute(insert, (self._tenant, trajectory, *first_times)).lastrowid
        elif times:
            self._db.execute("UPDATE trajectories SET due = ?, expires = ? WHERE number = ?", (*times, number))

        if record:
            self._db.execute("INSERT INTO records VALUES (?, ?, ?, ?)", (number, length, *record))
        return None

    def _missed(self, number: int | None, head: Head) -> Missed:
        """Return the records after `head`, or all of them if the log does not have that head."""
        known = "SELECT 1 FROM records WHERE trajectory = ? AND position = ? AND token = ?"
        start = 0
        if self._db.execute(known, (number, head.length - 1, head.token)).fetchone():
            start = head.length
        later = "SELECT token, data FROM records WHERE trajectory = ? AND position >= ? ORDER BY position"
        return Missed(start, [Stored(*row) for row in self._db.execute(later, (number, start))])

    async def _fetch(self, query: str, *values: object) -> list[Any]:
        return await self._retry_while_locked(lambda: self._db.execute(query, values).fetchall())

    async def due(self, now: float, limit: int, everywhere: bool = False) -> list[str]:
        query = "SELECT id FROM trajectories WHERE tenant = ? AND due <= ? ORDER BY due LIMIT ?"
        return [trajectory for (trajectory,) in await self._fetch(query, self._tenant, now, limit)]

    def _notes(self, key: str, limit: int, offset: int = 0) -> list[tuple[int, str]]:
        query = "SELECT number, value FROM notes WHERE tenant = ? AND key = ? ORDER BY number DESC LIMIT ? OFFSET ?"
        return self._db.execute(query, (self._tenant, clean(key), limit, offset)).fetchall()

    def _drop_note(self, key: str, offset: int) -> str | None:
        """Delete and return the value that has `offset` newer ones under its key, if there is one."""
        found = self._notes(key, 1, offset)
        if not found:
            return None
        number, value = found[0]
        self._db.execute("DELETE FROM notes WHERE number = ?", (number,))
        return value

    async def note(self, entries: Sequence[tuple[str, str]], expires: float) -> None:
        def work() -> None:
            for key, value in entries:
                row = (self._tenant, clean(key), clean(value), expires)
                self._db.execute("INSERT INTO notes VALUES (NULL, ?, ?, ?, ?)", row)
                self._drop_note(key, MAX_NOTES)

        await self._transact(work)

    async def notes(self, key: str, limit: int) -> list[str]:
        return await self._retry_while_locked(lambda: [value for _, value in self._notes(key, limit)])

    async def notes_under(self, limits: Mapping[str, int]) -> dict[str, list[str]]:
        # Nearly all keys have no note, so one query first finds those that have.
        query = """SELECT value FROM json_each(?) AS wanted
            WHERE EXISTS (SELECT 1 FROM notes WHERE tenant = ? AND notes.key = wanted.value)"""

        def work() -> dict[str, list[str]]:
            present = self._db.execute(query, (json.dumps(list(limits)), self._tenant)).fetchall()
            found = {key: [value for _, value in self._notes(key, limits[key])] for (key,) in present}
            # Another process may have taken a key's last note in between.
            return {key: values for key, values in found.items() if values}

        return await self._retry_while_locked(work)

    async def take_note(self, key: str) -> str | None:
        return await self._transact(lambda: self._drop_note(key, 0))

    async def summarise(self, rows: Sequence[Row]) -> None:
        delete_older = "DELETE FROM summaries WHERE tenant = ? AND id = ? AND at <= ?"

        def work() -> None:
            # A row is deleted and inserted, so that it gets a new number and the readers' cursors find it.
            for row in rows:
                self._db.execute(delete_older, (self._tenant, row.trajectory, row.at))
                self._db.execute("INSERT OR IGNORE INTO summaries VALUES (NULL, ?, ?, ?, ?, ?)", (self._tenant, *row))

        await self._transact(work)

    async def summaries(self, seen: dict[int, int], limit: int) -> list[Row]:
        # The plus sign keeps SQLite from using the tenant's index, so that it walks the rows in their order.
        query = """SELECT number, id, at, expires, data FROM summaries
            WHERE number > ? AND +tenant = ? ORDER BY number LIMIT ?"""
        found = await self._fetch(query, seen.get(0, 0), self._tenant, limit)
        if found:
            seen[0] = found[-1][0]
        return [Row(*row[1:]) for row in found]

    async def levels(self, keys: Sequence[str]) -> list[Level]:
        return await self._retry_while_locked(lambda: self._accounting.levels(keys))

    async def counters(self, limit: int) -> dict[str, Level]:
        return await self._retry_while_locked(lambda: self._accounting.counters(limit))

    async def reserve(self, hold: Hold) -> bool:
        return await self._transact(lambda: self._accounting.reserve(hold))

    async def release(self, key: str) -> None:
        await self._transact(lambda: self._accounting.release(key))

    async def holds_to_check(self, now: float, again_at: float, limit: int) -> dict[str, str]:
        return await self._transact(lambda: self._accounting.holds_to_check(now, again_at, limit))

    async def post(self, trajectory: str, entries: Sequence[Entry], remember_until: float, keep: float) -> None:
        await self._transact(lambda: self._accounting.post(trajectory, entries, remember_until, keep))

    async def ledger(self, day: str) -> dict[str, Spend]:
        return await self._retry_while_locked(lambda: self._accounting.ledger(day))

    async def prune(self, now: float) -> None:
        def delete() -> int:
            deleted = 0
            for table in ("trajectories", "notes", "summaries", *accounting.EXPIRING, *quotas.EXPIRING):
                expired = f"SELECT rowid FROM {table} WHERE expires <= ? LIMIT {_PRUNE_BATCH}"
                deleted += self._db.execute(f"DELETE FROM {table} WHERE rowid IN ({expired})", (now,)).rowcount
            return deleted

        had_pruned = self._has_pruned
        self._has_pruned = await self._transact(delete) > 0
        if self._has_pruned:
            await self._retry_while_locked(lambda: self._db.executescript("PRAGMA incremental_vacuum"))
        elif had_pruned:
            # The file shrinks only at a checkpoint, and a quiet store reaches none by itself.
            await self._fetch("PRAGMA wal_checkpoint(PASSIVE)")

    async def ping(self) -> None:
        # This changes nothing, and is a real write all the same.
        await self._transact(lambda: self._db.execute(f"PRAGMA user_version = {_VERSION}"))

    async def close(self) -> None:
        self._db.close()
