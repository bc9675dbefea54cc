"""One model call's account, from admission to settlement."""

import asyncio
from collections.abc import Callable

import aiohttp

from runbrake import pricing
from runbrake.config.policy import Policy
from runbrake.core import steps
from runbrake.core.events import StepAdmitted, StepSettled, Stopped
from runbrake.core.faults import Cause, Fault
from runbrake.core.state import Draft
from runbrake.core.terms import MAX_NAME, Usage, clean
from runbrake.relay.upstream import Unreached
from runbrake.relay.visit import Visit, new_key
from runbrake.wire.base import Body, Reply
from runbrake.wire.documents import Raw, dumps

BYTES_PER_TOKEN = 3
"""For a call that reported no usage. English averages four."""


class Meter:
    def __init__(self, visit: Visit, model: str, *, is_step: bool = True, reask: bool = False) -> None:
        self.key = new_key()
        self.reply: Reply | None = None
        self.failed = False
        """The upstream failed before any output."""
        self._visit = visit
        self._admission = StepAdmitted(self.key, clean(model[:MAX_NAME]), is_step, reask)
        self._price = pricing.price_of(visit.config, model)
        self._sent = 0
        """The size of the request, if the model may have worked on it."""
        self._in_doubt = False
        """The admission may or may not be in the log."""
        self._closed = False

    async def open(self, admission: Callable[[Draft], Stopped | None]) -> Stopped | None:
        """`admission` calls `admit`. Whatever happens next, `close` must follow."""
        stopped = await self._visit.decide(admission)
        self._in_doubt = False
        return stopped

    def admit(self, draft: Draft, policy: Policy) -> Stopped | None:
        if policy.limits.cost is not None and self._price is None and not draft.state.stop:
            raise Fault(
                Cause.UNPRICED,
                f"policy {policy.name!r} has a cost limit, and the model {self._admission.model!r} has no price: "
                "add it to `prices`, or set `unknown_model_price`",
            )
        self._in_doubt = True
        return steps.admit(draft, policy, self._admission)

    async def send(self, body: Body, changes: dict[str, Raw]) -> aiohttp.ClientResponse:
        data = body.changed(changes)
        self._sent = len(data)
        try:
            response = await self._visit.forward(data if changes else None, inflate=True)
        except Fault as fault:
            self.failed = True
            self._sent *= not isinstance(fault, Unreached)
            raise
        self._sent *= response.status < 300
        return response

    def unbilled(self) -> None:
        """The upstream's reply is an error, whatever its status says."""
        self._sent = 0

    def settle(self, draft: Draft) -> None:
        if self.key in draft.state.flights:
            usage, estimated = self._usage()
            failed = self.failed or not self._sent
            draft.add(StepSettled(self.key, usage, pricing.cost(self._price, usage), estimated, failed))

    async def close(self) -> None:
        """Settles the call if nothing else has, in a task that outlives a cancelled request."""
        if not self._closed and (self._in_doubt or self.key in self._visit.state.flights):
            self._closed = True
            settling = self._visit.services.finish_later(self._visit.decide(self.settle))
            if not self._in_doubt:
                await asyncio.shield(settling)

    def _usage(self) -> tuple[Usage, bool]:
        reply = self.reply
        if not self._sent:
            return Usage(), False
        if reply and reply.usage and reply.ended:
            return reply.usage, False
        known = (reply and reply.usage) or Usage(self._sent // BYTES_PER_TOKEN + 1)
        written = len(dumps(reply.turn)) // BYTES_PER_TOKEN if reply and not self.failed else 0
        return Usage(known.input, max(known.output, written), known.cache_read, known.cache_write), True
