"""Keeps the trajectories' logs in SQLite."""

import time

from runbrake.store.logs import Head, Logs, Missed, Stored, Times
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

    async def append(self, trajectory: str, head: Head, record: Stored | None, times: Times | None) -> Missed | None:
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
