"""Runs decisions against the log: fold, decide, hold, append; and decide again after losing a race."""

import asyncio
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

import msgspec

from runbrake.config.live import Live
from runbrake.config.schema import Trajectories
from runbrake.core import idle
from runbrake.core.accounting.budgets import Counter, Level
from runbrake.core.events import Record
from runbrake.core.faults import Fault
from runbrake.core.state import State
from runbrake.core.transaction import Transaction
from runbrake.core.views import summary
from runbrake.store.accounting import Accounting
from runbrake.store.base import Head, Missed, Row, Store, Stored, StoreError, Times
from runbrake.store.fold import Fold, Folds, seal, unseal
from runbrake.store.health import Health
from runbrake.store.index import Index

T = TypeVar("T")
Observer = Callable[[str, State, Transaction], None]
"""Told of each decision that this process makes: the trajectory, its state before, and the decision."""
Counters = Callable[[State, float], Sequence[Counter]]
"""The shared budgets that apply to a request."""

QUEUE_SECONDS = 30
SUMMARY_BATCH = 200
MAX_BACKLOG = 50_000
"""Records that wait for the store. Past it, only calls that were already admitted add more."""


@dataclass
class _Attempt(Generic[T]):
    before: State
    transaction: Transaction
    record: Stored | None
    result: Callable[[], T]


class _Turn(NamedTuple):
    lock: asyncio.Lock

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.lock.release()


class Journal:
    def __init__(
        self, store: Store, live: Live, observer: Observer, clock: Callable[[], float] = lambda: time.time()
    ) -> None:
        self.store = store
        self.accounting = Accounting(store, live)
        self.health = Health(store, clock)
        self.index = Index(store, self.health, clock)
        self.clock = clock
        self.folds = Folds()
        self.backlog = 0
        self.bypassed = {"admission": 0, "settlement": 0}
        self.has_postings = asyncio.Event()
        self._live = live
        self._observer = observer
        self._unsummarised: dict[str, State] = {}

    @property
    def settings(self) -> Trajectories:
        return self._live.config.trajectories

    async def decide(
        self,
        trajectory: str,
        decision: Callable[[Transaction], T],
        counters: Counters | None = None,
        defer_as: str = "",
    ) -> T:
        """Returns or raises what `decision` does on the log's true state, once its events are stored.

        With `insist`, a store that fails is no error: the decision is made on what this process knows, and is stored
        when the store is back. It is counted under that word.
        """
        in_doubt: list[_Attempt[T]] = []
        with self.folds.use(trajectory) as fold:
            try:
                if not (defer_as and self.health.failing):
                    return await self._decide(trajectory, fold, decision, counters, in_doubt)
            except StoreError:
                if not defer_as:
                    raise
            # An append that got no answer may have happened, so the very same record is offered again.
            attempt = in_doubt[0] if in_doubt else self._attempt_alone(fold, decision, counters)
            self.bypassed[defer_as] += 1
            if attempt.record:
                fold.defer(attempt.record)
                self.backlog += 1
                self._observer(trajectory, attempt.before, attempt.transaction)
            return attempt.result()

    async def _turn(self, fold: Fold) -> "_Turn":
        """A long queue is no outage. But if the store fails for one in the queue, it has failed for those behind."""
        errors = self.health.errors
        if fold.users == 1:
            await fold.lock.acquire()
            return _Turn(fold.lock)
        try:
            async with asyncio.timeout(QUEUE_SECONDS):
                await fold.lock.acquire()
        except TimeoutError:
            raise StoreError(f"this trajectory's requests kept it busy for {QUEUE_SECONDS} s") from None
        if self.health.failing and self.health.errors != errors:
            fold.lock.release()
            raise StoreError(self.health.problem)
        return _Turn(fold.lock)

    def _transaction(self, state: State, now: float, levels: Mapping[Counter, Level]) -> Transaction:
        # No lease could be renewed while the store was down, so each process gets a lease's time to catch up.
        may_lapse = not self.health.failing and now >= self.health.recovered_at + self.settings.lease
        transaction = Transaction(state, now, levels, may_lapse)
        transaction.revision = self._live.config.revision
        return transaction

    async def _decide(
        self,
        trajectory: str,
        fold: Fold,
        decision: Callable[[Transaction], T],
        counters: Counters | None,
        in_doubt: list[_Attempt[T]],
    ) -> T:
        stored = None
        with await self._turn(fold):
            while not stored:
                async with self.health.watch():
                    if self.health.failing:
                        await self.health.ping()
                    stored = await self._try(trajectory, fold, decision, counters, in_doubt)
            if any(posting.budgets for posting in stored.transaction.postings):
                with suppress(StoreError):
                    async with self.health.watch():
                        await self.accounting.post(trajectory, fold, self.clock())  # others may be waiting for the room
        if fold.unposted:
            self.has_postings.set()
        return stored.result()

    async def _try(
        self,
        trajectory: str,
        fold: Fold,
        decision: Callable[[Transaction], T],
        counters: Counters | None,
        in_doubt: list[_Attempt[T]],
    ) -> _Attempt[T] | None:
        """None if it lost a race, in which case the fold has caught up."""
        await self._store_backlog(trajectory, fold)
        state, now = fold.state, self.clock()
        try:
            levels = await self.accounting.levels(counters(state, now)) if counters else {}
        except StoreError:
            raise
        except Fault as fault:
            attempt: _Attempt[T] = _refused(state, now, fault)
        else:
            attempt = _attempt(self._transaction(state, now, levels), decision)
        transaction, record = attempt.transaction, attempt.record
        if transaction.holds and not await self.accounting.reserve(trajectory, transaction):
            return None
        in_doubt.append(attempt)
        times = (
            self._times(transaction.state, bool(transaction.postings or fold.unposted or transaction.state.closed))
            if record
            else None
        )
        missed = await self.store.append(trajectory, fold.head, record, times)
        in_doubt.clear()
        if missed is not None:
            self._catch_up(fold, missed)
            await self.accounting.release(transaction)
            return None
        if record:
            fold.commit(record, transaction)
            self._unsummarised[trajectory] = fold.state
            self._observer(trajectory, state, transaction)
        return attempt

    def _attempt_alone(
        self, fold: Fold, decision: Callable[[Transaction], T], counters: Counters | None
    ) -> _Attempt[T]:
        """Shared budgets cannot be read, so they are taken to be empty. What is spent is posted to them later."""
        now = self.clock()
        return _attempt(
            self._transaction(fold.state, now, dict.fromkeys(counters(fold.state, now) if counters else (), Level())),
            decision,
        )

    async def _store_backlog(self, trajectory: str, fold: Fold) -> None:
        while fold.backlog:
            record = fold.backlog[0]
            missed = await self.store.append(trajectory, fold.head, record, self._times(fold.state, unposted=True))
            self._catch_up(fold, missed or Missed(fold.head.length, [record]))
            self._unsummarised[trajectory] = fold.state

    def _catch_up(self, fold: Fold, missed: Missed) -> None:
        waiting = len(fold.backlog)
        fold.catch_up(missed)
        self.backlog -= waiting - len(fold.backlog)

    def _times(self, state: State, unposted: bool) -> Times:
        now, due = self.clock(), idle.next_check(state, self.settings.idle)
        expires = max(now, state.last_at + (0 if state.closed else self.settings.idle), due or 0)
        expires += max(self.settings.keep, state.status.keep)
        if unposted:  # if this process dies first, another will post
            due = min(due or math.inf, now + self.settings.lease)
        return Times(due, expires)

    async def pay_up(self) -> None:
        """Stores every backlog, and posts all that this process knows to be spent."""
        await self.index.flush()
        for trajectory in list(self.folds.owing):
            with self.folds.use(trajectory) as fold, await self._turn(fold):
                async with self.health.watch():
                    await self._store_backlog(trajectory, fold)
                    await self.accounting.post(trajectory, fold, self.clock())

    async def summarise(self) -> None:
        """Writes the row of each trajectory that this process has changed. It is off the requests' path."""
        names = iter(list(self._unsummarised))  # one that changes meanwhile keeps its place, and must not go twice
        while batch := list(islice(names, SUMMARY_BATCH)):
            if states := {name: self._unsummarised[name] for name in batch if name in self._unsummarised}:
                await self._summarise(states)

    async def _summarise(self, states: dict[str, State]) -> None:
        rows = [
            Row(name, state.newest_at, self._times(state, False).expires, msgspec.json.encode(summary.of(name, state)))
            for name, state in states.items()
            if state.status.policy
        ]
        async with self.health.watch():
            await self.store.summarise(rows)
        for name, state in states.items():
            if self._unsummarised.get(name) is state:
                del self._unsummarised[name]

    async def attend(self, trajectory: str) -> State:
        """Does what is due without a request: charges lapsed holds, posts, closes, and sets the next time."""
        with self.folds.use(trajectory) as fold:
            await self.decide(trajectory, lambda transaction: idle.close(transaction, self.settings.idle))
            await self._summarise({trajectory: fold.state})
            with await self._turn(fold):
                async with self.health.watch():
                    await self.accounting.post(trajectory, fold, self.clock())
                    await self.store.append(trajectory, fold.head, None, self._times(fold.state, bool(fold.backlog)))
            return fold.state

    async def read(self, trajectory: str) -> list[Record]:
        async with self.health.watch():
            missed = await self.store.append(trajectory, Head(), None, None)
        return [unseal(stored) for stored in missed.records] if missed else []


def _attempt(transaction: Transaction, decision: Callable[[Transaction], T]) -> _Attempt[T]:
    before = transaction.state
    try:
        result = decision(transaction)
    except Fault as fault:
        return _refused(before, transaction.now, fault)
    return _Attempt(before, transaction, seal(transaction) if transaction.events else None, lambda: result)


def _refused(state: State, now: float, fault: Fault) -> _Attempt[T]:
    """A fault stores nothing, and is raised only once the state that caused it is known to be the true one."""

    def result() -> T:
        raise fault

    return _Attempt(state, Transaction(state, now), None, result)
