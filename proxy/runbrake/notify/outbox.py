"""Keeps a pause's notification in the store between its attempts, so that it outlives its process.

After a failed attempt the sender leaves a ticket, and whoever makes the next attempt must first take it. So there is no
ticket while an attempt is under way or once one has succeeded, and a death at such a time cannot lead to a repeat. A
ticket holds no content: the notification is built again from the trajectory's log.
"""

import json
from typing import NamedTuple

from runbrake.store.base import MAX_NOTES, StoreError
from runbrake.store.journal import Journal

KEEP_SECONDS = 2 * 3600
GRACE_SECONDS = 3
"""A ticket that is overdue by this much is taken for that of a dead process."""


class Owed(NamedTuple):
    """A notification that a hook has yet to get."""

    receiver: str
    trajectory: str
    pending: str

    @property
    def ticket(self) -> str:
        # The tag lets the store read all the tickets of a receiver in one command.
        return f"{{{self.receiver}}}ticket {self.pending} {self.trajectory}"


class Ticket(NamedTuple):
    due: float
    failures: int

    def is_overdue(self, now: float) -> bool:
        return now > self.due + GRACE_SECONDS


class Outbox:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    async def leave(self, owed: Owed, failures: int, due: float, is_listed: bool) -> bool:
        """Leave a ticket for the next attempt, and say whether the store has it."""
        journal = self._journal
        if journal.health.failing:
            return False
        entries = [(owed.ticket, json.dumps(Ticket(due, failures)))]
        if not is_listed:
            entries.append((_list_of(owed.receiver), json.dumps(owed)))
        try:
            async with journal.health.watch():
                await journal.store.note(entries, journal.clock() + KEEP_SECONDS)
        except StoreError:
            return False
        return True

    async def take(self, owed: Owed) -> bool:
        """Take the ticket, or return False if another process has. Raise StoreError if that cannot be told."""
        journal = self._journal
        if journal.health.failing:
            raise StoreError(journal.health.problem)
        async with journal.health.watch():
            return await journal.store.take_note(owed.ticket) is not None

    async def newest(self, receiver: str) -> str:
        """Return the latest entry of the hook's list, or nothing if it has none."""
        return "".join(await self._journal.index.newest(_list_of(receiver), 1))

    async def tickets(self, receiver: str) -> dict[Owed, Ticket]:
        journal = self._journal
        listed = [Owed(*json.loads(entry)) for entry in await journal.index.newest(_list_of(receiver), MAX_NOTES)]
        async with journal.health.watch():
            tickets = await journal.store.notes_under({owed.ticket: 1 for owed in listed})
        return {owed: Ticket(*json.loads(text)) for owed in listed for text in tickets.get(owed.ticket, ())}


def _list_of(receiver: str) -> str:
    return f"{{{receiver}}}owed"
