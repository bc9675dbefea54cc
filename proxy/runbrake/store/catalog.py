"""Lists and sums of trajectories, the same on every store.

The store's summaries are copied into a temporary SQLite file, which is brought up to date before each query. Queries
run in a thread, so a large one delays no agent.
"""

import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgspec

from runbrake.core.summary import Summary
from runbrake.store.base import Row, StoreError
from runbrake.store.journal import Journal

T = TypeVar("T")

SORTS = ("last", "started", "cost", "steps")
_COLUMNS = ("id", "policy", "state", "outcome", "closed", "refused", "shadow_outcome", "unreported", *SORTS)
_PAGE = 4096
_decode = msgspec.json.Decoder(Summary).decode


class Filter(NamedTuple):
    states: Sequence[str] = ()
    outcomes: Sequence[str] = ()
    policies: Sequence[str] = ()
    labels: Sequence[tuple[str, str]] = ()
    id_part: str = ""
    since: float = 0
    live: bool | None = None
    """Neither stopped nor idle."""
    refused: bool | None = None
    shadowed: bool | None = None
    unreported: bool | None = None

    def sql(self, now: float) -> tuple[str, list[object]]:
        terms: list[tuple[str, Sequence[object]]] = [("expires > ? AND last >= ?", [now, self.since])]
        for column, values in (("state", self.states), ("outcome", self.outcomes), ("policy", self.policies)):
            if values:
                terms.append((f"{column} IN ({', '.join('?' * len(values))})", values))
        terms += [("instr(labels, ?)", [_label(key, value)]) for key, value in self.labels]
        terms += [("instr(id, ?)", [self.id_part])] if self.id_part else []
        for test, wanted in (
            ("NOT closed AND state != 'stopped'", self.live),
            ("refused > 0", self.refused),
            ("shadow_outcome IS NOT NULL", self.shadowed),
            ("unreported", self.unreported),
        ):
            if wanted is not None:
                terms.append((f"({test}) = ?", [wanted]))
        return " AND ".join(term for term, _ in terms), [value for _, values in terms for value in values]


def _label(key: str, value: str) -> str:
    return f"\n{key}={value}\n"


class Catalog:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._db: sqlite3.Connection | None = None
        self._seen: dict[int, int] = {}
        self._lock = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1)

    async def page(self, where: Filter, sort: str, after: tuple[float, str] | None, limit: int) -> list[Summary]:
        """The largest first. `after` is the sort value and the id of the last row that the caller has."""
        assert sort in SORTS
        later = f"AND ({sort}, id) < (?, ?)" if after else ""
        query = f"SELECT id FROM facts WHERE {{}} {later} ORDER BY {sort} DESC, id DESC LIMIT ?"
        rows = await self._select(
            f"SELECT (SELECT data FROM texts WHERE id = page.id) FROM ({query}) AS page", where, *(after or ()), limit
        )
        return [_decode(row[0]) for row in rows]

    async def totals(self, where: Filter) -> list[tuple[str | None, int, int]]:
        """The count and the cost of each outcome."""
        query = "SELECT outcome, count(*), total(cost) FROM facts WHERE {} GROUP BY outcome ORDER BY 2 DESC"
        return [(outcome, count, int(cost)) for outcome, count, cost in await self._select(query, where, sync=False)]

    async def largest(self, where: Filter) -> tuple[int, int]:
        """Steps and cost."""
        [(steps, cost)] = await self._select("SELECT max(steps), max(cost) FROM facts WHERE {}", where)
        return steps or 0, cost or 0

    async def histogram(self, where: Filter, column: str, width: int) -> dict[int, int]:
        """Bin N counts the values above (N - 1) * width, up to N * width."""
        assert column in SORTS
        query = f"SELECT ({column} + {width - 1}) / {width}, count(*) FROM facts WHERE {{}} GROUP BY 1"
        return dict(await self._select(query, where, sync=False))

    async def _select(self, query: str, where: Filter, *more: object, sync: bool = True) -> list[Any]:
        journal = self._journal
        terms, values = where.sql(journal.clock())
        if sync:
            # A first copy may take longer than its caller will wait, and must not be left half done.
            await asyncio.shield(asyncio.ensure_future(self._sync()))
        return await self._in_thread(lambda db: db.execute(query.format(terms), [*values, *more]).fetchall())

    async def _sync(self) -> None:
        journal = self._journal
        async with self._lock:
            await journal.summarise()
            while True:
                seen = dict(self._seen)
                async with journal.health.watch():
                    rows = await journal.store.summaries(seen, _PAGE)
                if not rows:
                    return
                await self._in_thread(partial(_copy, rows=rows, now=journal.clock()))
                self._seen = seen

    async def _in_thread(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            if not self._db:
                self._db = _open()
            return await asyncio.get_running_loop().run_in_executor(self._thread, work, self._db)
        except sqlite3.Error as error:
            raise StoreError(f"the temporary index of trajectories failed: {error}") from None

    async def close(self) -> None:
        if self._db:
            await self._in_thread(sqlite3.Connection.close)
        self._thread.shutdown(wait=False)


def _open() -> sqlite3.Connection:
    db = sqlite3.connect("", check_same_thread=False)
    db.executescript(f"""
        PRAGMA journal_mode = OFF; PRAGMA cache_size = -16000;
        CREATE TABLE facts ({", ".join(_COLUMNS)}, labels, expires, PRIMARY KEY (id));
        CREATE TABLE texts (id PRIMARY KEY, data);
        CREATE INDEX by_last ON facts (last, id);
        CREATE TRIGGER together AFTER DELETE ON facts BEGIN DELETE FROM texts WHERE id = old.id; END;
    """)
    return db


def _copy(db: sqlite3.Connection, rows: list[Row], now: float) -> None:
    facts = []
    for row in rows:
        summary = _decode(row.data)
        labels = "".join(_label(*pair) for pair in summary.labels.items())
        facts.append((*(getattr(summary, column) for column in _COLUMNS), labels, row.expires))
    with db:
        db.executemany(f"REPLACE INTO facts VALUES ({', '.join('?' * (len(_COLUMNS) + 2))})", facts)
        db.executemany("REPLACE INTO texts VALUES (?, ?)", [(row.trajectory, row.data) for row in rows])
        db.execute(
            "DELETE FROM facts WHERE id IN (SELECT id FROM facts ORDER BY last LIMIT ?) AND expires <= ?",
            (2 * len(rows), now),
        )
