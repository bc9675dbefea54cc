"""Moves all that may be large between the store and the folds: pages of logs, snapshots and hidden turns.

It goes a page at a time. Each page has the store's patience to itself, and a fold keeps each page that it has taken in.
So none of these methods may be called inside `Health.watch`.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from runbrake.core.events import HistoryEdited, Record
from runbrake.store import snapshots
from runbrake.store.base import Store
from runbrake.store.fold import Fold, unseal
from runbrake.store.fold_cache import Folds
from runbrake.store.health import Health
from runbrake.store.hidden_turns import Address, Content
from runbrake.store.logs import PAGE_BYTES, Head, Missed, Stored
from runbrake.store.queues import queue_for

PAGES_AT_ONCE = 4
"""More would share the link until none of them came in time."""
RECORDS_AT_ONCE = 64
"""Other requests get a turn on the event loop after so many records are folded."""
FAR_BEHIND = 256
"""A fold that lacks more records than this starts again from the snapshot."""


class Transfers:
    def __init__(self, store: Store, health: Health, folds: Folds, clock: Callable[[], float]) -> None:
        self._store = store
        self._health = health
        self._folds = folds
        self._clock = clock
        self._pages = asyncio.Semaphore(PAGES_AT_ONCE)
        # The source is read now, since an upgrade may replace it while this process runs.
        snapshots.version()

    @asynccontextmanager
    async def _pace(self) -> AsyncIterator[None]:
        await queue_for(self._pages, self._health, "other long logs")
        try:
            async with self._health.watch():
                yield
        finally:
            self._pages.release()

    async def stage(self, trajectory: str, record: Stored) -> Stored:
        """Return what to append for a record, once all but a page of it is with the store."""
        if len(record.data) <= PAGE_BYTES:
            return record
        return await self._store.logs.stage(trajectory, record, self._pace)

    async def whole_log(self, trajectory: str) -> list[Record]:
        records: list[Record] = []
        head = Head()
        while True:
            page = await self._store.logs.read(trajectory, head, self._pace)
            records[page.start :] = map(unseal, page.records)
            if not page.left:
                return records
            head = Head(len(records), page.records[-1].token)
            await asyncio.sleep(0)

    async def catch_up(self, fold: Fold, missed: Missed) -> None:
        """Take in what an append has missed, and all that follows it. Nothing else may move the fold meanwhile."""
        self._check_the_log(fold, missed)
        if missed.left > FAR_BEHIND or (missed.left and not fold.head.length):
            missed = await self._skip_to_the_snapshot(fold) or missed
        await self._take_in(fold, missed)

        # What others add from here on is left to the next append, or a busy log would never let this end.
        end = fold.head.length + missed.left
        while missed.left and fold.head.length < end:
            missed = await self._store.logs.read(fold.trajectory, fold.head, self._pace)
            self._check_the_log(fold, missed)
            await self._take_in(fold, missed)

    def _check_the_log(self, fold: Fold, page: Missed) -> None:
        """Start again if the log is not the one that the fold has read, and say so unless that may have expired."""
        if page.start == fold.head.length:
            return
        state = fold.stored_state
        if self._clock() < state.last_at + state.status.keep:
            self._health.report_lost_log(fold.trajectory)
        fold.start_again()

    async def _take_in(self, fold: Fold, page: Missed) -> None:
        for first in range(0, len(page.records), RECORDS_AT_ONCE):
            if first:
                await asyncio.sleep(0)
            fold.take_in(page.records[first : first + RECORDS_AT_ONCE])

    async def _skip_to_the_snapshot(self, fold: Fold) -> Missed | None:
        """Move the fold on to the log's snapshot if that helps, and then return the page after it."""
        data = await self._store.logs.snapshot(fold.trajectory, self._pace)
        if not data:
            return None
        snapshot = await asyncio.to_thread(snapshots.decode, data, self._folds.contents)
        if snapshot is None or snapshot.head.length <= fold.head.length:
            return None
        page = await self._store.logs.read(fold.trajectory, snapshot.head, self._pace)
        is_of_this_log = page.start == snapshot.head.length
        # A record of the backlog may be among those that would be skipped, and would then be stored twice.
        if not is_of_this_log or fold.backlog:
            return None
        fold.skip_to(snapshot)
        return page

    async def write_snapshot(self, fold: Fold) -> None:
        """Write one if it is due. Whoever loads it posts nothing from before it, so all that must have been posted."""
        if not fold.is_due_a_snapshot or fold.has_unposted:
            return
        fold.begin_snapshot()
        try:
            # A stored state never changes, so another thread may read it.
            data, fold.measured_size = await asyncio.to_thread(snapshots.encode, fold.head, fold.stored_state)
        except OverflowError:
            # An upstream has reported a number of more than 64 bits. Such a run is always folded from its log.
            return
        await self._store.logs.keep_snapshot(fold.trajectory, data, self._pace)

    async def load_hidden_turns(self, needed: Address) -> list[Content]:
        """Load these turns, and the later ones of their log, which a history that has these is likely to have too."""
        with self._folds.use(needed.trajectory) as fold:
            later = [address for address in fold.hidden if address.position > needed.position]
        loaded = []
        addresses = [needed, *later]
        for first in range(0, len(addresses), PAGES_AT_ONCE):
            loaded += await asyncio.gather(*map(self._load, addresses[first : first + PAGES_AT_ONCE]))
        return loaded

    async def _load(self, address: Address) -> Content:
        contents = self._folds.contents
        for content in contents.in_memory([address]):
            return content
        stored = await self._store.logs.record_at(address.trajectory, address.position, self._pace)
        if stored is None or stored.token != address.token:
            # The log is gone, as the next append will find.
            return contents.stand_in(address)
        event = unseal(stored).events[address.event]
        assert isinstance(event, HistoryEdited)
        return contents.add(address, event.hidden)
