"""The requests of this process that wait for room, in a queue for each ceiling. See `core/accounting/turns.py`."""

import asyncio
import itertools
import secrets
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress

from runbrake.bounded import BoundedMap
from runbrake.core.accounting import turns
from runbrake.core.accounting.turns import Room, Ticket
from runbrake.store import first_waiters
from runbrake.store.base import StoreError
from runbrake.store.journal import Journal

MAX_WAITING = 1000
EXCHANGE_SECONDS = 0.1
"""How often a process that has waiters compares them with those of the others."""
HEARD_SECONDS = 1
"""For how long word of another process's waiter is believed."""
MAX_PASSERS = 100
"""The most calls of which a queue remembers that they have passed a waiter."""


class Queues:
    def __init__(self) -> None:
        self.waiting = 0
        self.is_exchanging = False
        self._process = secrets.token_hex(8)
        self._numbers = itertools.count()
        self._tickets: dict[str, dict[Ticket, asyncio.Event]] = {}
        """By ceiling: the tickets that wait here, each with the event that wakes its request."""
        self._heard: BoundedMap[str, tuple[Ticket, float]] = BoundedMap(MAX_WAITING)
        """By ceiling: the first waiter of the other processes, and until when it is believed."""
        self._heard_until = 0.0
        self._passers: BoundedMap[str, BoundedMap[str, Ticket]] = BoundedMap(MAX_WAITING)
        """By ceiling and then by name: the calls in flight that have gone ahead of a waiter."""

    @property
    def is_quiet(self) -> bool:
        """Nobody is known to wait for any ceiling."""
        return not self._tickets and time.monotonic() > self._heard_until

    def new_name(self) -> str:
        return f"{self._process} {next(self._numbers):016x}"

    def has_waiters(self, ceiling: str) -> bool:
        return ceiling in self._tickets or self._elsewhere(ceiling) is not None

    def is_first(self, ceiling: str, ticket: Ticket) -> bool:
        """Say whether no request of this process is before it."""
        return min(self._tickets[ceiling]) == ticket

    def fits(self, ceiling: str, ticket: Ticket, room: Room) -> bool:
        return turns.fits(ticket, room, self._all_waiting(ceiling), self._passers_of(ceiling))

    def makes_way(self, ceiling: str, ticket: Ticket, room: Room) -> bool:
        """Say whether a request must wait, though the holds of others leave it room."""
        return self._is_behind(ceiling, ticket) and not self.fits(ceiling, ticket, room)

    def _is_behind(self, ceiling: str, ticket: Ticket) -> bool:
        return any(each.is_before(ticket) for each in self._all_waiting(ceiling))

    def _all_waiting(self, ceiling: str) -> list[Ticket]:
        waiting = list(self._tickets.get(ceiling, ()))
        elsewhere = self._elsewhere(ceiling)
        if elsewhere:
            waiting.append(elsewhere)
        return waiting

    def _elsewhere(self, ceiling: str) -> Ticket | None:
        ticket, until = self._heard.get(ceiling, (None, 0))
        if time.monotonic() > until:
            return None
        return ticket

    def _passers_of(self, ceiling: str) -> list[Ticket]:
        return list(self._passers.get(ceiling, {}).values())

    # What requests do

    def join(self, ceiling: str, ticket: Ticket, woken: asyncio.Event) -> None:
        self._tickets.setdefault(ceiling, {})[ticket] = woken

    def leave(self, ceiling: str, ticket: Ticket) -> None:
        was_first = self.is_first(ceiling, ticket)
        del self._tickets[ceiling][ticket]
        if not self._tickets[ceiling]:
            del self._tickets[ceiling]
        elif was_first:
            self._wake_first(ceiling)

    def note_hold(self, ceiling: str, ticket: Ticket) -> None:
        if self._is_behind(ceiling, ticket):
            passers = self._passers.get(ceiling) or BoundedMap(MAX_PASSERS)
            passers.put(ticket.name, ticket)
            self._passers.put(ceiling, passers)

    def note_settlement(self, ceiling: str, name: str) -> None:
        if ceiling in self._passers:
            self._passers[ceiling].pop(name, None)
        self._wake_first(ceiling)

    def call(self, ceiling: str, room: Room, but: Ticket | None = None) -> None:
        """Wake those for whom there is room, so that they need not try one after another."""
        own = self._tickets.get(ceiling, {})
        for ticket in turns.called(room, self._all_waiting(ceiling), self._passers_of(ceiling)):
            if ticket in own and ticket != but:
                own[ticket].set()

    def _wake_first(self, ceiling: str) -> None:
        own = self._tickets.get(ceiling)
        if own:
            own[min(own)].set()

    # Other processes

    async def keep_exchanging(self, journal: Journal) -> None:
        """Compare waiters with the other processes until none is left here, and none of ours is in the store."""
        try:
            offered: list[str] = []
            while self._tickets or offered:
                ceilings = [*offered, *self._tickets]
                offered = list(self._tickets)
                await self.exchange(journal, ceilings)
                if offered:
                    await asyncio.sleep(EXCHANGE_SECONDS)
        finally:
            self.is_exchanging = False

    async def exchange(self, journal: Journal, ceilings: Iterable[str]) -> None:
        if journal.health.failing:
            return
        own = {ceiling: min(self._tickets.get(ceiling, ()), default=None) for ceiling in ceilings}
        with suppress(StoreError):
            async with journal.health.watch():
                others = await first_waiters.exchange(journal.store.quotas, self._process, own, journal.clock())
            self._hear(own, others)

    def _hear(self, ceilings: Iterable[str], others: Mapping[str, Ticket]) -> None:
        for ceiling in ceilings:
            earlier, _ = self._heard.pop(ceiling, (None, 0))
            if ceiling in others:
                self._heard_until = time.monotonic() + HEARD_SECONDS
                self._heard.put(ceiling, (others[ceiling], self._heard_until))
            if earlier and earlier != others.get(ceiling):
                self._wake_first(ceiling)
