"""Runs an exchange of the engine: carries out its commands, and tells it what came of them."""

import asyncio
import time
from collections.abc import Awaitable, Collection, Hashable
from contextlib import suppress

from runbrake.config.budgets import Budget
from runbrake.config.policy import Policy
from runbrake.core.faults import Fault
from runbrake.core.transaction import Transaction
from runbrake.engine import commands as do
from runbrake.engine.commands import Command, OnInterrupt
from runbrake.engine.endings import Ending
from runbrake.engine.exchange import Exchange
from runbrake.engine.inputs import ClientLeft, Failed, Input, TimerFired, WaitEnded
from runbrake.engine.results import MustWaitForHolds
from runbrake.relay import problems
from runbrake.relay.context import RequestContext
from runbrake.relay.place import NotYet, Place
from runbrake.store.base import StoreError


class Driver:
    """It carries out the commands that both kinds of exchange give: those for the store, and waits."""

    names: Collection[Hashable] = ()
    """By any of these the client may cancel the request."""

    def __init__(self, context: RequestContext, exchange: Exchange) -> None:
        self._context = context
        self._exchange = exchange
        self._budgets = context.budgets(self._may_spend)
        self._place = Place(context)
        self.has_waited = False
        self._interruption: ClientLeft | TimerFired | None = None
        """What the exchange has yet to be told."""
        self._cancellable: asyncio.Task[object] | None = None
        """The task, while it is in a command that an interruption cuts off."""

    async def run(self, happened: Input) -> Ending:
        """Tell the exchange what has happened, and drive it until it finishes."""
        # aiohttp cancels a handler whose client has left. The exchange has a task of its own, so that this never cuts
        # a write to the store, and so that an open call is still settled.
        task = self._context.services.finish_later(self._drive(happened))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            self._interrupt(ClientLeft())
            # A timeout and a client that leaves can both cancel. Even so, only one task may drive the exchange.
            while not task.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([task])
            raise

    async def _drive(self, happened: Input) -> Ending:
        has_met_a_bug = False
        try:
            while True:
                try:
                    answer = await self._carry_out(self._exchange.handle(happened))
                except Fault as fault:
                    answer = Failed(fault.with_traceback(None))
                except Exception:
                    # The exchange gets one chance to settle its call. The request fails, since one that passed after
                    # a bug in a check would pass unchecked.
                    if has_met_a_bug:
                        raise
                    has_met_a_bug = True
                    answer = Failed(problems.internal_error(self._context.trajectory))
                if isinstance(answer, do.Finish):
                    return answer.ending
                happened = answer
        finally:
            self._release()

    async def _carry_out(self, commands: list[Command]) -> Input | do.Finish:
        for command in commands:
            if isinstance(command, do.Finish):
                return command
            if self._interruption and command.on_interrupt is not OnInterrupt.RUN:
                return self._take_interruption()
            if command.on_interrupt is OnInterrupt.CANCEL:
                answer = await self._until_interrupted(self._perform(command))
                return answer or self._take_interruption()
            answer = await self._perform(command)
            if answer:
                return answer
        raise AssertionError("an exchange's commands must end with one that is answered, or with Finish")

    async def _until_interrupted(self, work: Awaitable[Input | None]) -> Input | None:
        """Return what the work returns, or None if an interruption cuts it off."""
        task = self._cancellable = asyncio.current_task()
        assert task is not None
        try:
            return await work
        except asyncio.CancelledError:
            # `_interrupt` clears this when it cancels. Any other cancellation is the event loop's own.
            if self._cancellable:
                raise
            task.uncancel()
            return None
        finally:
            self._cancellable = None

    def _interrupt(self, happened: ClientLeft | TimerFired) -> None:
        if not isinstance(self._interruption, ClientLeft):
            self._interruption = happened
        if self._cancellable:
            self._cancellable.cancel()
            self._cancellable = None

    def _take_interruption(self) -> Input:
        happened, self._interruption = self._interruption, None
        assert happened is not None
        self._place.leave()
        return happened

    async def _perform(self, command: Command) -> Input | None:
        """Carry out one command, and return its answer if it has one."""
        context = self._context
        match command:
            case do.Decide():
                return await self._decide(command)
            case do.Settle():
                return await self._place.settle(context.record(command.decision))
            case do.AddEvents() if command.in_background:
                context.services.finish_later(context.record(command.decision))
            case do.AddEvents():
                await context.record(command.decision)
            case do.Wait():
                has_waited = await self._place.wait()
                return WaitEnded(queue_is_full=not has_waited)
            case do.Sleep():
                await asyncio.sleep(command.seconds)
                return WaitEnded()
            case do.AwaitPerson():
                await self._await_person(command)
                return WaitEnded()
            case _:
                raise AssertionError(f"this driver cannot carry out {type(command).__name__}")
        return None

    def _may_spend(self, policy: Policy, budget: Budget) -> bool:
        """Say whether the request is known to spend from a shared budget."""
        return True

    async def _await_person(self, command: do.AwaitPerson) -> None:
        context = self._context
        paused = context.services.paused
        is_the_first_wait = not self.has_waited
        self.has_waited = True
        began = time.perf_counter()
        with paused.place(context.line, context.upload.held + command.held_bytes, self.names) as waiter:
            if is_the_first_wait:
                await self._begin_to_wait()
            await paused.wait(waiter, command.seconds)
        context.end_wait(began)
        self._budgets = context.budgets(self._may_spend)

    async def _begin_to_wait(self) -> None:
        """Do what is due once, when the request first waits for a person."""

    async def _decide(self, command: do.Decide) -> Input:
        latest: Input | None = None

        def noting_the_result(transaction: Transaction) -> Input:
            nonlocal latest
            latest = self._place.decide(command.decision, transaction)
            return latest

        store = self._context.record if command.is_paid_for else self._context.decide
        result: Input | None = None
        while result is None:
            try:
                result = await store(noting_the_result, self._budgets if command.reads_budgets else None)
            except StoreError as error:
                result = Failed(error.with_traceback(None), in_doubt=latest)
            except NotYet as not_yet:
                latest = None
                result = await self._wait_to_decide(not_yet)
        if not isinstance(result, MustWaitForHolds):
            self._place.go_on(result)
        return result

    async def _wait_to_decide(self, not_yet: NotYet) -> Input | None:
        """Return None when it is time to decide again, or else what has ended the wait."""
        failure = None
        if not self._interruption:
            failure = await self._until_interrupted(self._place.wait_out(not_yet))
        if self._interruption:
            return self._take_interruption()
        return failure

    def _release(self) -> None:
        """Let go of all that the exchange's commands have taken."""
        self._place.leave()
