"""Holds what has been read of a log on disk, so that memory does not grow with the log."""

import pickle
import sqlite3
from collections.abc import Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


def scratch_database(schema: str) -> sqlite3.Connection:
    """Open a database that only this process can reach. SQLite keeps 2 MB in memory, and deletes the file after."""
    database = sqlite3.connect("")
    database.executescript(f"PRAGMA journal_mode = OFF; {schema}")
    return database


class Spool(Generic[T]):
    """Items in named groups."""

    def __init__(self) -> None:
        self._database = scratch_database(
            "CREATE TABLE items (name TEXT, identity TEXT, at REAL, body BLOB, UNIQUE (name, identity))"
        )

    def add(self, name: str, item: T, identity: str = "", at: float = 0) -> None:
        """Add an item to a group, unless it has an `identity` which the group already has."""
        row = (name, identity or None, at, pickle.dumps(item))
        self._database.execute("INSERT OR IGNORE INTO items VALUES (?, ?, ?, ?)", row)

    def groups(self) -> Iterator[tuple[str, list[T]]]:
        """Yield each group with its name, all in the order in which they were added."""
        for (name,) in self._database.execute("SELECT name FROM items GROUP BY name ORDER BY min(rowid)"):
            rows = self._database.execute("SELECT body FROM items WHERE name = ? ORDER BY rowid", (name,))
            yield name, [pickle.loads(body) for (body,) in rows]

    def by_time(self) -> Iterator[tuple[T, bool]]:
        """Yield every item in the order of `at`, and whether its group has others."""
        query = """SELECT body, EXISTS (SELECT 1 FROM items WHERE name = own.name AND rowid != own.rowid)
                   FROM items AS own ORDER BY at, rowid"""
        for body, has_others in self._database.execute(query):
            yield pickle.loads(body), bool(has_others)

    def close(self) -> None:
        self._database.close()
