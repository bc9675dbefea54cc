"""Runs decisions against the log: fold, decide, append; and decide again after losing a race."""

import asyncio
import secrets
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from runbrake import log
from runbrake.config.schema import Trajectories
from runbrake.core import idle
from runbrake.core.events import FORMAT, Record
from runbrake.core.faults import Fault
from runbrake.core.state import Draft, State
from runbrake.store.base import PATIENCE, Head, Missed, Store, Stored, StoreError, Times

T = TypeVar("T")
Observer = Callable[[str, State, Draft], None]
"""Told of each decision that this process stores: the trajectory, its state before, and the decision."""

MAX_CACHED = 2048
MAX_CACHED_BYTES = 32 * 2**20
SWEEP_BATCH = 500
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Record).decode


@dataclass
class _Fold:
    state: State = field(default_factory=State)
    head: Head = field(default_factory=Head)
    size: int = 0
    users: int = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Journal:
    def __init__(self, store: Store, settings: Trajectories, observer: Observer) -> None:
        self.store = store
        self._settings = settings
        self._observer = observer
        self._folds: OrderedDict[str, _Fold] = OrderedDict()
        self._size = 0
        self._failing = False

    async def decide(self, trajectory: str, decision: Callable[[Draft], T], *, reschedule: bool = False) -> T:
        """Returns or raises what `decision` does on the log's true state, once its events are stored."""
        fold = self._folds.setdefault(trajectory, _Fold())
        self._folds.move_to_end(trajectory)
        fold.users += 1
        try:
            async with self._watching(), fold.lock:
                return await self._decide(trajectory, fold, decision, reschedule)
        finally:
            fold.users -= 1
            self._evict()

    async def _decide(self, trajectory: str, fold: _Fold, decision: Callable[[Draft], T], reschedule: bool) -> T:
        while True:
            draft = Draft(fold.state, time.time())
            try:
                result = decision(draft)
            except Fault:
                if await self._append(trajectory, fold, Draft(fold.state, draft.now), reschedule):
                    raise
            else:
                if await self._append(trajectory, fold, draft, reschedule):
                    return result

    async def _append(self, trajectory: str, fold: _Fold, draft: Draft, reschedule: bool) -> bool:
        """False if the fold was stale, in which case it has caught up."""
        record = None
        if draft.events:
            record = Stored(secrets.token_hex(8), _encode(Record(FORMAT, draft.now, draft.events)))
        times = self._times(draft) if record or reschedule else None
        missed = await self.store.append(trajectory, fold.head, record, times)
        if missed is not None:
            self._catch_up(fold, missed)
            return False
        if record:
            before, fold.state = fold.state, draft.state
            self._advance(fold, record)
            self._observer(trajectory, before, draft)
        return True

    def _times(self, draft: Draft) -> Times:
        due = idle.next_check(draft.state, self._settings.idle)
        return Times(due, (due or draft.now) + self._settings.keep)

    def _catch_up(self, fold: _Fold, missed: Missed) -> None:
        records = [_read(stored) for stored in missed.records]
        if missed.start == 0:
            self._size -= fold.size
            fold.state, fold.head, fold.size = State(), Head(), 0
        fold.state = fold.state.fork()
        for stored, record in zip(missed.records, records, strict=True):
            for event in record.events:
                fold.state.apply(event, record.at)
            self._advance(fold, stored)

    def _advance(self, fold: _Fold, stored: Stored) -> None:
        fold.head = Head(fold.head.length + 1, stored.token)
        fold.size += len(stored.data)
        self._size += len(stored.data)

    def _evict(self) -> None:
        while len(self._folds) > MAX_CACHED or self._size > MAX_CACHED_BYTES:
            unused = next((key for key, fold in self._folds.items() if not fold.users), None)
            if unused is None or unused == next(reversed(self._folds)):
                return
            self._size -= self._folds.pop(unused).size

    @asynccontextmanager
    async def _watching(self) -> AsyncIterator[None]:
        """Bounds a wait for the store, and logs each change of its health."""
        try:
            try:
                async with asyncio.timeout(PATIENCE):
                    yield
            except TimeoutError:
                raise StoreError(f"no answer within {PATIENCE} s") from None
        except StoreError as error:
            if not self._failing:
                log.warning("store_failed", problem=error.problem)
            self._failing = True
            raise
        if self._failing:
            log.info("store_recovered")
        self._failing = False

    async def read(self, trajectory: str) -> list[Record]:
        async with self._watching():
            missed = await self.store.append(trajectory, Head(), None, None)
        return [_read(stored) for stored in missed.records] if missed else []

    async def check(self) -> None:
        async with self._watching():
            await self.store.ping()

    async def sweep(self) -> None:
        """Closes idle trajectories, and deletes old ones."""
        async with self._watching():
            await self.store.prune(time.time())
            due = await self.store.due(time.time(), SWEEP_BATCH)
        for trajectory in due:
            await self.decide(trajectory, lambda draft: idle.close(draft, self._settings.idle), reschedule=True)
            await asyncio.sleep(0)


def _read(stored: Stored) -> Record:
    try:
        record = _decode(stored.data)
    except msgspec.DecodeError as error:
        raise StoreError(f"a record is damaged, or is from a later runbrake ({error})") from None
    if record.format > FORMAT:
        raise StoreError(f"a record has format {record.format}, from a later runbrake")
    return record
