"""Drives the engine's exchanges from a recorded step, with a state in memory in place of the store."""

from collections.abc import Callable, Generator, Iterator, Mapping
from typing import TypeVar

from runbrake.config.policy import Policy
from runbrake.config.schema import Config
from runbrake.core import decisions, endpoint
from runbrake.core.accounting.budgets import Counter, Level
from runbrake.core.accounting.ledger import Posting
from runbrake.core.events import OUTAGE, Event
from runbrake.core.faults import Cause, Fault
from runbrake.core.rules.case import Source
from runbrake.core.state import State
from runbrake.core.transaction import Transaction
from runbrake.engine import commands as do
from runbrake.engine import inputs as on
from runbrake.engine.endings import Ending, Forward
from runbrake.engine.exchange import Environment, Exchange
from runbrake.engine.model import ModelExchange
from runbrake.engine.tool import ToolExchange, ToolRequest
from runbrake.offline.recorded_request import RecordedRequest
from runbrake.offline.recordings import Step
from runbrake.pricing.rates import Tariff

T = TypeVar("T")
_LEAST_WAIT_SECONDS = 0.001
"""A wait always moves the clock, even one that rounding has made too short to reach its end."""
_NOT_NEEDED = (
    do.LoadPrices,
    do.KeepLease,
    do.DropLease,
    do.SetDeadline,
    do.CloseUpstream,
    do.Label,
    do.OfferRetry,
    do.OfferRestart,
    do.AddEvents,
)
"""A recorded step has no agent to tell, nothing else happens while it is played, and it keeps no transcript."""


class StepDriver:
    """Plays one step, until it ends or must wait for a person. `state` and `events` hold what the policy made of it."""

    def __init__(
        self, config: Config, policy: Policy, state: State, levels: Mapping[Counter, Level], step: Step, key: str
    ) -> None:
        """`key` is unique to the step."""
        self.state = state
        self.events: list[Event] = []
        self.postings: list[Posting] = []
        """Those of the last `play` or `go_on` alone."""
        self.wakes_at: float | None = None
        """If the step waits for a person, when it must look again even if nobody has decided."""
        self._progress: Iterator[None] = iter(())
        self._levels = levels
        self._levels_at = step.at
        self._step = step
        self._key = key
        self._now = step.at
        self._environment = Environment(config, {}, lambda _: policy, lambda: key, lambda: self._now)

    def play(self, tariff: Tariff | None) -> None:
        """Raise a Fault if the policy refuses the request itself."""
        if self._step.at_endpoint:
            self._progress = self._call_tools()
        else:
            self._progress = self._ask_model(RecordedRequest(self._step, self._key, tariff))
        next(self._progress, None)

    def go_on(self, state: State, now: float, levels: Mapping[Counter, Level]) -> None:
        """Wake a step that waits, with the trajectory and the budgets as they now stand. It may have to wait again."""
        self.state = state
        self.postings = []
        self.wakes_at = None
        self._now = now
        self._levels = levels
        self._levels_at = now
        next(self._progress, None)

    def approve_all(self) -> None:
        """Go on as if a person had at once approved every call that waits. A pause at a limit is left as it is."""
        while self.state.waits.asked() and not self.state.waits.pause:
            self._decide(_approve_all)
            self.go_on(self.state, self._now, self._levels)

    def _ask_model(self, request: RecordedRequest) -> Iterator[None]:
        exchange = ModelExchange(self._environment, request)
        outage = Fault(Cause.UPSTREAM_FAILED, "the recorded upstream was down")

        def send(command: do.SendUpstream) -> on.Input:
            if self._step.failed:
                return on.UpstreamFailed(outage)
            exchange.handle(on.RequestSent())
            self._now = max(self._now, self._step.ended)
            return on.ReplyReceived(request.reply(command.cap))

        ending = yield from self._drive(exchange, on.RequestRead(), send)
        if isinstance(ending, Fault) and ending is not outage:
            raise ending

    def _call_tools(self) -> Iterator[None]:
        step = self._step
        source = Source("", str, agent=step.agent, sketch=step.sketch)
        for returned in step.returned:
            exchange = ToolExchange(self._environment, ToolRequest(returned.call, source))
            ending = yield from self._drive(exchange, on.RequestRead())
            self._now = max(self._now, step.ended)
            if isinstance(ending, Forward):
                exchange.handle(on.RequestSent())
                cause = OUTAGE if step.failed else ""
                result = endpoint.Result(
                    cost=step.reported_cost, failed=step.failed, sketch=returned.sketch, cause=cause
                )
                yield from self._drive(exchange, on.ResultReceived(result))

    def _drive(
        self, exchange: Exchange, happened: on.Input, send: Callable[[do.SendUpstream], on.Input] | None = None
    ) -> Generator[None, None, Ending]:
        """Carry out the exchange's commands, and yield whenever it waits for a person."""
        while True:
            for command in exchange.handle(happened):
                match command:
                    case do.Decide() | do.Settle():
                        happened = self._decide(command.decision)
                    case do.SendUpstream() if send:
                        happened = send(command)
                    case do.AskCritic():
                        happened = on.CriticAnswered(self._step.review)
                    case do.Wait():
                        # Only a hold that the recording never settles can be in the way, and no wait would end it.
                        happened = on.WaitEnded(queue_is_full=True)
                    case do.AwaitPerson():
                        self.wakes_at = self._now + max(command.seconds, _LEAST_WAIT_SECONDS)
                        yield
                        happened = on.WaitEnded()
                    case do.Finish():
                        return command.ending
                    case _ if not isinstance(command, _NOT_NEEDED):
                        raise AssertionError(f"this driver cannot carry out {type(command).__name__}")

    def _decide(self, decision: Callable[[Transaction], T]) -> T:
        transaction = Transaction(self.state, self._now, self._levels, may_lapse=False)
        # What is in shadow mode is played as if it were enforced.
        transaction.enforces_shadow = True
        result = decision(transaction)
        self.state = transaction.state
        self.events += transaction.events
        self.postings += transaction.postings
        for posting in transaction.postings:
            self._levels = {
                counter: level.plus(posting.change_to(counter.slot, self._levels_at))
                for counter, level in self._levels.items()
            }
        return result


def _approve_all(transaction: Transaction) -> None:
    for asked in transaction.state.waits.asked():
        decisions.approve(transaction, asked.pending, note="", actor="")
