"""Keeps the trajectories' logs in SQLite."""

import time
from contextlib import closing

from runbrake.store.logs import FIRST_PAGE_BYTES, PAGE_BYTES, Head, Logs, Missed, Pace, Stored, Times, Turns
from runbrake.store.sqlite.database import Database

SCHEMA = (
    """CREATE TABLE trajectories (
        number INTEGER PRIMARY KEY, tenant TEXT NOT NULL, id TEXT NOT NULL,
        due REAL, expires REAL NOT NULL, UNIQUE (tenant, id))""",
    "CREATE INDEX trajectories_due ON trajectories (tenant, due) WHERE due IS NOT NULL",
    "CREATE INDEX trajectories_expires ON trajectories (expires)",
    """CREATE TABLE records (
        trajectory INTEGER NOT NULL REFERENCES trajectories ON DELETE CASCADE,
        position INTEGER NOT NULL, token TEXT NOT NULL, data BLOB NOT NULL, PRIMARY KEY (trajectory, position))""",
)
SNAPSHOTS = """CREATE TABLE IF NOT EXISTS snapshots (
    trajectory INTEGER PRIMARY KEY REFERENCES trajectories ON DELETE CASCADE, data BLOB NOT NULL)"""
_NUMBER = "SELECT number FROM trajectories WHERE tenant = ? AND id = ?"
_HEAD = """SELECT number, position + 1, token FROM trajectories JOIN records ON trajectory = number
    WHERE tenant = ? AND id = ? ORDER BY position DESC LIMIT 1"""
_APPEND_IF_DUE_EARLIER = """INSERT OR IGNORE INTO records VALUES (
    (SELECT number FROM trajectories JOIN records ON trajectory = number
        WHERE tenant = ? AND id = ? AND position = ? AND token = ? AND due > ? AND due <= ?),
    ?, ?, ?)"""
"""It adds nothing unless the log ends at the given head: the number is null, or else the position is taken."""


class SqliteLogs(Logs):
    def __init__(self, database: Database, tenant: str) -> None:
        self._database = database
        self._db = database.connection
        self._tenant = tenant

    async def append(
        self, trajectory: str, head: Head, record: Stored | None, times: Times | None, turns: Turns = Turns.IGNORE
    ) -> Missed | None:
        # All processes are equally near to the file, so they need not take turns.
        # An earlier due time may stand, since the look that it causes sets both times. So the usual append is one
        # statement, which saves three pages a write.
        if record and times:
            at_head = (self._tenant, trajectory, head.length - 1, head.token)
            values = (*at_head, time.time(), times.due, head.length, *record)
            if await self._database.retry_while_locked(
                lambda: self._db.execute(_APPEND_IF_DUE_EARLIER, values).rowcount
            ):
                return None
        return await self._database.transact(lambda: self._append(trajectory, head, record, times))

    def _append(self, trajectory: str, head: Head, record: Stored | None, times: Times | None) -> Missed | None:
        number, length, token = self._end_of(trajectory)
        if (length, token) != head:
            if (
                record
                and self._has(number, head)
                and self._has(number, Head(length=head.length + 1, token=record.token))
            ):
                return None
            return self._page(trajectory, head, FIRST_PAGE_BYTES)

        if record and number is None:
            insert = "INSERT INTO trajectories (tenant, id, due, expires) VALUES (?, ?, ?, ?)"
            first_times = times or Times(due=None, expires=0)
            number = self._db.execute(insert, (self._tenant, trajectory, *first_times)).lastrowid
        elif times:
            self._db.execute("UPDATE trajectories SET due = ?, expires = ? WHERE number = ?", (*times, number))

        if record:
            self._db.execute("INSERT INTO records VALUES (?, ?, ?, ?)", (number, length, *record))
        return None

    async def read(self, trajectory: str, head: Head, pace: Pace) -> Missed:
        async with pace():
            return await self._database.transact(lambda: self._page(trajectory, head, PAGE_BYTES))

    async def record_at(self, trajectory: str, position: int, pace: Pace) -> Stored | None:
        query = f"SELECT token, data FROM records WHERE trajectory = ({_NUMBER}) AND position = ?"
        async with pace():
            rows = await self._database.fetch(query, self._tenant, trajectory, position)
        if not rows:
            return None
        return Stored(*rows[0])

    async def keep_snapshot(self, trajectory: str, data: bytes, pace: Pace) -> None:
        async with pace():
            insert = f"INSERT OR REPLACE INTO snapshots SELECT number, ? FROM ({_NUMBER})"
            await self._database.fetch(insert, data, self._tenant, trajectory)

    async def snapshot(self, trajectory: str, pace: Pace) -> bytes:
        query = f"SELECT CAST(data AS BLOB) FROM snapshots WHERE trajectory = ({_NUMBER})"
        async with pace():
            rows = await self._database.fetch(query, self._tenant, trajectory)
        return b"".join(data for (data,) in rows)

    def _end_of(self, trajectory: str) -> tuple[int | None, int, str]:
        """Return the log's number in the file, its length and its last token."""
        return self._db.execute(_HEAD, (self._tenant, trajectory)).fetchone() or (None, *Head())

    def _has(self, number: int | None, head: Head) -> bool:
        query = "SELECT 1 FROM records WHERE trajectory = ? AND position = ? AND token = ?"
        return not head.length or bool(self._db.execute(query, (number, head.length - 1, head.token)).fetchone())

    def _page(self, trajectory: str, head: Head, room: int) -> Missed:
        """Return the records after `head` until they fill the room, from the first if the log lacks that head."""
        number, length, _ = self._end_of(trajectory)
        start = 0
        if self._has(number, head):
            start = head.length

        later = "SELECT token, data FROM records WHERE trajectory = ? AND position >= ? ORDER BY position"
        records = []
        with closing(self._db.execute(later, (number, start))) as rows:
            for token, data in rows:
                records.append(Stored(token, data))
                room -= len(data)
                if room <= 0:
                    break
        return Missed(start, records, length - start - len(records))
