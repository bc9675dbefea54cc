"""One model call's account: its hold, its lease and its settlement."""

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Literal, TypeVar

import aiohttp
from msgspec.structs import replace

from runbrake.config.policy import Policy
from runbrake.core import steps
from runbrake.core.accounting import ceilings
from runbrake.core.accounting.ceilings import Ask, NeedsCount
from runbrake.core.events import Purpose, Shadowed, StepAdmitted, StepSettled, Stopped
from runbrake.core.faults import Cause, Fault
from runbrake.core.rules import shadow
from runbrake.core.transaction import MustWait, Transaction
from runbrake.core.types import MAX_NAME, Usage, clean
from runbrake.formats.base import CostParams, Format
from runbrake.formats.body import Body
from runbrake.formats.documents import as_count, dumps, loads_object
from runbrake.formats.reply import Reply
from runbrake.history.prompt import BYTES_PER_TOKEN, Prompt
from runbrake.pricing.rates import Tariff
from runbrake.pricing.tariffs import priced_as, tariff_for
from runbrake.relay.context import RequestContext, new_key
from runbrake.relay.upstream import client as upstream

T = TypeVar("T")
Prepare = Callable[[Transaction, Policy], Prompt]
TakeIn = Callable[[Transaction, Policy], None]
"""Records what the request shows, once, whether or not it is admitted."""

CRITIC_TOKENS = 8192
"""A verdict is short, and a model may reason first."""
COUNT_SECONDS = 5
COUNT_MARGIN = 1.02
"""Providers call their token count an estimate."""
TOKENS_A_SECOND = 100
"""What a model is taken to have written unseen, as reasoning, in a stream that broke off."""
UNSEEN_REPLY_TOKENS = 4096
"""A model goes on writing a whole reply after its client has left. Under a ceiling, a stated cap is charged instead."""
_CAP_TOO_HIGH = re.compile(
    rb"(?is)(?=.*max_?(completion_|output_?)?tokens)(?=.*(too large|too high|at most|exceed|greater|less than|range))"
    rb"|(?=.*(maximum context length|context_length_exceeded))"
)


class Meter:
    """`open`, then `send`, then `settle` in the decision on the reply. Whatever happens, `close` must follow."""

    policy: Policy

    def __init__(
        self,
        context: RequestContext,
        wire: Format,
        body: Body,
        cost_params: CostParams,
        *,
        reask: bool = False,
        purpose: Purpose = "",
        request: str = "",
    ) -> None:
        self.key = new_key()
        self.reply: Reply | None = None
        self.failed = False
        """The upstream failed before any output."""
        self.broke = False
        """The upstream failed, at any point."""
        self._retry_after: float | None = None
        self._context, self._wire, self._body, self._cost_params = context, wire, body, cost_params
        lease = context.config.trajectories.lease
        self._request = StepAdmitted(
            self.key,
            clean(body.model[:MAX_NAME]),
            cost_params.is_step,
            reask,
            lease=lease,
            upstream=context.target.name,
            purpose=purpose,
            request=request,
        )
        self._tariffs: dict[str, Tariff | None] = {}
        self._admitted: steps.Admitted | None = None
        """Set by each try at the decision, so an admission that may have been stored is always settled."""
        self._in_shadow: ceilings.Allowance | None = None
        self._counted: int | None = None
        self._sent_at: float | None = None
        """None unless the model may have worked on the request."""
        self._renewal: asyncio.TimerHandle | None = None
        self._in_doubt = self._settled = False

    # Admission

    async def open(self, prepare: Prepare, take_in: TakeIn | None = None) -> Stopped | None:
        context = self._context
        await self._look_up_price(self._body.model)

        async def attempt(_can_wait: bool) -> object:
            nonlocal take_in
            result = await context.decide(partial(self._admit, prepare=prepare, take_in=take_in), context.counters())
            take_in = None
            return result

        while isinstance(result := await context.patiently(attempt, "steps"), NeedsCount):
            self._counted = await self._count()
        self._in_doubt = False
        if isinstance(result, MustWait):
            raise Fault(Cause.BUDGET_HELD, "calls in flight hold what is left of the budget; try again")
        if isinstance(result, Stopped):
            return result
        self._renew_later()
        return None

    async def _look_up_price(self, model: str) -> None:
        self._tariffs[model] = await tariff_for(self._context.config, self._context.target.upstream, model)

    def _admit(self, transaction: Transaction, prepare: Prepare, take_in: TakeIn | None) -> object:
        self._admitted = None
        policy = self.policy = self._context.open(transaction)
        if take_in:
            take_in(transaction, policy)
        if transaction.state.status.final_stop and self._request.purpose != "wrap_up":
            return transaction.state.status.final_stop
        if isinstance(
            watched := shadow.observe(transaction, policy, partial(self._decide, prepare=prepare)), NeedsCount
        ):
            return watched
        self._in_shadow = watched.allowance if isinstance(watched, steps.Admitted) else None
        result = self._decide(transaction, policy, prepare)
        if isinstance(result, steps.Admitted):
            self._admitted, self._in_doubt = result, True
        return result

    def _decide(self, transaction: Transaction, policy: Policy, prepare: Prepare) -> object:
        model = self._body.model
        if self._request.purpose != "critic":  # which the operator chose
            steps.check_allowed(policy, model, [priced_as(self._context.target.upstream, model)])
        steps.check_priced(transaction, policy, model, self._tariffs[model] is not None)
        self._prompt = prepare(transaction, policy)
        return steps.admit(transaction, policy, self._request, self._ask(transaction))

    def _ask(self, transaction: Transaction) -> Ask:
        cost_params, tariff, counts = (
            self._cost_params,
            self._tariffs[self._body.model],
            transaction.state.money.prefix_counts,
        )
        worst = cache(
            lambda tokens: tariff and tariff.rates(tokens, cost_params.tier).at_worst(cost_params.cache_seconds)
        )
        return Ask(
            cost=lambda usage: rates.cost(usage) if (rates := worst(usage.input)) else 0,
            input=lambda: self._prompt.bound(counts, cost_params) if self._counted is None else (self._counted, 0),
            rough_input=self._prompt.rough,
            cap=cost_params.cap,
            max_output=tariff.max_output if tariff else None,
            least_output=cost_params.least_output,
            choices=cost_params.choices,
            own_cap=CRITIC_TOKENS if self._request.purpose == "critic" else None,
        )

    async def _count(self) -> int:
        """The provider's own count of the input or, where there is none, a cautious estimate."""
        context = self._context
        if self._cost_params.cap != 0 and (
            request := self._wire.count_request(self._body, self._prompt.changes, context.target.raw_path.rstrip("/"))
        ):
            path, body = request
            with suppress(Fault, TimeoutError):
                async with (
                    asyncio.timeout(COUNT_SECONDS),
                    await context.forward(body, inflate=True, path=path) as reply,
                ):
                    answer = loads_object(await upstream.read_all(context.target.name, reply)) or {}
                if reply.ok and (count := as_count(answer.get("input_tokens") or answer.get("totalTokens"))):
                    return int(count * COUNT_MARGIN)
        counts = context.state.money.prefix_counts
        return min(self._prompt.estimate(counts, self._cost_params), self._prompt.bound(counts, self._cost_params)[0])

    def _renew_later(self) -> None:
        def renew() -> None:
            self._context.services.finish_later(
                self._context.record(lambda transaction: steps.renew(transaction, self.key))
            )
            self._renew_later()

        self._renewal = asyncio.get_running_loop().call_later(self._request.lease / 3, renew)

    # The call

    async def send(self) -> aiohttp.ClientResponse:
        assert self._admitted is not None
        allowance = self._admitted.allowance
        response = await self._send(allowance.cap)
        if allowance.cap is None or self._cost_params.cap is not None or response.status not in (400, 422):
            return response
        # The price list knows no model's own maximum. If it is below the cap that we added, it bounds the call too.
        async with response:
            refusal = await upstream.read_all(self._context.target.name, response)
        if not _CAP_TOO_HIGH.match(refusal[:4096]):
            raise upstream.Refused(response, refusal)
        self._admitted = self._admitted._replace(allowance=allowance._replace(cap=None, set_by=None))
        return await self._send(None)

    async def _send(self, cap: int | None) -> aiohttp.ClientResponse:
        changes = self._prompt.changes | self._wire.standing_edits(self._body)
        if cap is not None and self._cost_params.can_cap:
            changes |= self._wire.capped(self._body, cap, self._context.target.upstream.output_cap)
        body = self._body.changed(changes) if changes else None
        try:
            response = await self._context.forward(body, inflate=True, on_sent=self._note_sent)
        except Fault:
            self.failed = self.broke = True
            raise
        self.broke = response.status >= 400
        self._retry_after = upstream.excuse(response)
        if response.status >= 300:
            self.unbilled()
        return response

    def _note_sent(self) -> None:
        self._sent_at = time.monotonic()

    def unbilled(self) -> None:
        """The model did not work on the request."""
        self._sent_at = None

    # Settlement

    def settle(self, transaction: Transaction) -> Stopped | None:
        """Returns a stop if a ceiling cut the reply short."""
        assert self._admitted is not None
        admitted, allowance = self._admitted
        reply, (usage, estimated) = self.reply, self._usage()
        tier = reply.tier if reply and reply.tier else self._cost_params.tier
        parts = [(self._body.model, usage), *(reply.side_calls if reply else ())]
        cost = sum(tariff.cost(used, tier) for model, used in parts if (tariff := self._tariff(model)))
        marks = (
            self._prompt.marks(reply.id if reply else "")
            if (self._in_shadow or allowance).is_bounded and usage.input and not estimated
            else ()
        )
        failed = self.failed or self._sent_at is None
        total = sum((used for _, used in parts), Usage())
        settled = StepSettled(
            self.key,
            total,
            cost,
            estimated,
            failed,
            model=admitted.model,
            budgets=admitted.budgets,
            marks=marks,
            upstream=self.ending,
            retry_after=self._retry_after,
        )
        ceilings.charge(transaction, self.policy.limits, settled)
        if not allowance.set_by:
            self._note_cut_in_shadow(transaction, usage.output)
        if reply and reply.cut and allowance.set_by:
            return ceilings.cut_short(self.policy.limits, transaction, allowance.set_by, cost)
        return None

    def _note_cut_in_shadow(self, transaction: Transaction, output: int) -> None:
        allowance = self._in_shadow
        if allowance and (ceiling := allowance.set_by) and allowance.cap and output > allowance.cap:
            transaction.add(
                Shadowed("stop", ceiling.outcome, ceiling.stop(", which would have cut its reply short").reason)
            )

    @property
    def ending(self) -> Literal["", "answered", "failed", "left"]:
        if self.broke:
            return "failed"
        if self.reply and self.reply.ended:
            return "answered"
        has_output = self.reply and self._wire.has_output(self.reply.turn)
        return "left" if self._sent_at and self._request.request and not has_output else ""

    def _tariff(self, model: str) -> Tariff | None:
        return self._tariffs.get(model) or self._tariffs[self._body.model]

    def _usage(self) -> tuple[Usage, bool]:
        """And whether it is an estimate, which never passes a ceiling's hold."""
        assert self._admitted is not None
        reply, hold = self.reply, self._admitted.event.hold
        if self._sent_at is None:
            return Usage(), False
        if reply and reply.usage and reply.ended:
            return replace(reply.usage, searches=max(reply.usage.searches, self._cost_params.searches)), False
        written = len(dumps(reply.turn)) // BYTES_PER_TOKEN if reply and not self.failed else 0
        if not self.failed and not (reply and reply.ended):
            unseen = int((time.monotonic() - self._sent_at) * TOKENS_A_SECOND) + 1
            is_capped = self._cost_params.cap is not None or self.policy.limits.output_tokens is not None
            in_full = hold.output if is_capped and hold.output else UNSEEN_REPLY_TOKENS
            written = max(written, unseen, 0 if self._body.stream else in_full)
        if (cap := hold.output or self._cost_params.cap) is not None:
            written = min(written, cap)
        read = self._counted or min(
            self._prompt.estimate(self._context.state.money.prefix_counts, self._cost_params), hold.input
        )
        known = (reply and reply.usage) or Usage(read)
        return replace(known, output=max(known.output, written)), True

    async def settle_with(self, decision: Callable[[Transaction, Stopped | None], T]) -> T:
        """Settles the call and decides on its reply, as one record. It outlives a cancelled request."""
        for model, _ in self.reply.side_calls if self.reply else ():
            await self._look_up_price(model or self._body.model)
        self._done()
        task = self._context.services.finish_later(
            self._context.record(lambda transaction: decision(transaction, self.settle(transaction)))
        )
        return await asyncio.shield(task)

    async def close(self) -> None:
        """Settles the call if nothing else has."""
        if self._settled or not self._admitted:
            return
        if self._in_doubt:  # the store failed, and the agent must hear of that at once
            self._done()
            self._context.services.finish_later(self._context.record(self.settle))
        else:
            await self.settle_with(lambda _transaction, _cut: None)

    def _done(self) -> None:
        self._settled = True
        if self._renewal:
            self._renewal.cancel()
