"""Follows what waits for a person in the private proxy of `runbrake run`, and what comes of it."""

import asyncio
import time
from collections import Counter
from typing import Any, NamedTuple

from runbrake.admin import pending_view, views
from runbrake.cli import questions
from runbrake.core import events as ev
from runbrake.core.state import State
from runbrake.core.transaction import Transaction
from runbrake.core.views import amounts


class Question(NamedTuple):
    """One thing that waits, and its trajectory, as the admin API has them."""

    trajectory: Any
    pending: Any


class Waits:
    """It sees every trajectory of the proxy, so the children of the run too."""

    def __init__(self, currency: str) -> None:
        self.currency = currency
        self._paused: dict[str, State] = {}
        self._taken: set[tuple[str, str]] = set()
        self._changed = asyncio.Event()
        self._decisions = Counter[str]()

    def on_decision(self, trajectory: str, before: State, made: Transaction) -> None:
        for event in made.events:
            decision = self._describe(event, before)
            if decision:
                self._decisions[decision] += 1
        if made.state.waits.pending:
            self._paused[trajectory] = made.state
            self._changed.set()
        elif self._paused.pop(trajectory, None):
            self._changed.set()

    async def next_question(self) -> Question:
        """Wait for something that has not been asked about."""
        while True:
            for trajectory, state in self._paused.items():
                for pending in pending_view.pending(state):
                    if (trajectory, pending["id"]) not in self._taken:
                        self._taken.add((trajectory, pending["id"]))
                        shown = views.trajectory(trajectory, state, time.time())
                        return Question(shown | {"currency": self.currency}, pending)
            await self._next_change()

    async def until_over(self, question: Question) -> None:
        while True:
            state = self._paused.get(question.trajectory["id"])
            if not state or question.pending["id"] not in state.waits.pending:
                return
            await self._next_change()

    def decisions(self) -> list[str]:
        """Return a line for each kind of grant and decision that there has been."""
        return [what if count == 1 else f"{what} ({count} times)" for what, count in self._decisions.items()]

    async def _next_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _describe(self, event: ev.Event, before: State) -> str | None:
        if isinstance(event, ev.LimitsGranted):
            return f"granted: {amounts.in_words(pending_view.amounts(event.amounts), self.currency)}"
        if not isinstance(event, ev.Approved | ev.Denied):
            return None
        subject = questions.subject(pending_view.question(before.waits.pending[event.pending].event))
        if isinstance(event, ev.Approved):
            return f"approved: {subject}"
        if event.timed_out:
            return f"denied, since nobody answered in time: {subject}"
        return f"denied: {subject}"
