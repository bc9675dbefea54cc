"""Runs work on a SQLite file that other processes may have locked."""

import asyncio
import sqlite3
import time
from collections.abc import Callable
from typing import Any, TypeVar

from runbrake.store.base import PATIENCE, StoreError

T = TypeVar("T")


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    async def retry_while_locked(self, work: Callable[[], T]) -> T:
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

    def in_transaction(self, work: Callable[[], T]) -> T:
        self.connection.execute("BEGIN IMMEDIATE")
        with self.connection:
            return work()

    async def transact(self, work: Callable[[], T]) -> T:
        return await self.retry_while_locked(lambda: self.in_transaction(work))

    async def fetch(self, query: str, *values: object) -> list[Any]:
        return await self.retry_while_locked(lambda: self.connection.execute(query, values).fetchall())
