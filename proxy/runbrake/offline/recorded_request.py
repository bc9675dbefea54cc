"""A recorded step, as the request of a model exchange."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from runbrake.config.policy import Policy
from runbrake.core import results, steps
from runbrake.core.calls import Verdict
from runbrake.core.replies import Said
from runbrake.core.rules.case import Source
from runbrake.core.state import State
from runbrake.core.transaction import Transaction
from runbrake.core.types import Usage
from runbrake.engine.additions import Addition
from runbrake.engine.prices import Bill
from runbrake.engine.request import Destination, ModelRequest
from runbrake.engine.results import Admitted, Intake, SizedPrompt
from runbrake.formats.base import CostParams
from runbrake.formats.body import Body
from runbrake.formats.chat.format import CHAT
from runbrake.formats.documents import Raw
from runbrake.formats.reply import Reply
from runbrake.history.edits import Round
from runbrake.offline.recordings import NO_MODEL, Step
from runbrake.pricing.rates import Tariff
from runbrake.pricing.tariffs import UNKNOWN_UPSTREAM

_NO_BODY = Body(b"{}", NO_MODEL)
_NOWHERE = Destination("", UNKNOWN_UPSTREAM, "")


class RecordedPrices(NamedTuple):
    """A recording tells the exact usage, so the most that a step can cost is what it does cost."""

    step: Step
    tariff: Tariff | None

    def bill(self, usage: Usage, reply: Reply | None, headers: Mapping[str, str]) -> Bill:
        return Bill(self.at_worst(usage))

    def at_worst(self, usage: Usage) -> int:
        if self.tariff and not self.step.is_cost_fixed:
            return self.tariff.cost(usage, {})
        # Such a step costs what it was charged, in proportion if its output is cut.
        return (self.step.cost or 0) * usage.tokens // max(1, self.step.usage.tokens)


class _KnownSize:
    def __init__(self, tokens: int) -> None:
        self.rough = tokens
        self.changes: dict[str, Raw] = {}
        self.messages: list[Raw] = []

    def bound(self, counts: Mapping[str, int], cost_params: CostParams) -> tuple[int, int]:
        return self.rough, 0

    def hosted_input(self) -> int:
        return 0

    def estimate(self, counts: Mapping[str, int], cost_params: CostParams) -> int:
        return self.rough

    def checksums(self, reply_id: str) -> tuple[str, ...]:
        return ()


class RecordedRequest(ModelRequest):
    def __init__(self, step: Step, key: str, tariff: Tariff | None) -> None:
        # The recorded output stands for the request's own cap, so only a tighter ceiling changes the step.
        cost_params = CostParams(cap=max(1, step.usage.output), least_output=1, is_step=step.said.is_step)
        super().__init__(CHAT, _NO_BODY, cost_params, _NOWHERE, RecordedPrices(step, tariff))
        self.model = step.model
        self.identity = key
        self._step = step

    def reply(self, cap: int | None) -> Reply:
        """Return what the model would have sent under this cap."""
        usage = self._step.usage
        if cap is None:
            return Reply({}, usage)
        return Reply({}, replace(usage, output=cap, reasoning=min(usage.reasoning, cap)), cut=True)

    def take_in(self, transaction: Transaction, policy: Policy) -> Intake:
        if self._step.user:
            steps.note_user(transaction, policy, self._step.user)
        results.reconcile(transaction, self.identity, self._step.returned, self._step.agent)
        return Intake(is_main=self._step.said.is_step and self._step.is_main)

    def form_in(self, state: State) -> str:
        return self.identity

    def check_model(self, transaction: Transaction, policy: Policy) -> None:
        if self._step.aliases is not None:
            steps.check_allowed(transaction, policy, [self.model, *self._step.aliases])
            steps.check_priced(transaction, policy, self.model, self.prices.tariff is not None)

    def prompt(self, transaction: Transaction, policy: Policy, withheld: Sequence[Round]) -> SizedPrompt:
        return _KnownSize(self._step.usage.input)

    def additions(self, admitted: Admitted) -> frozenset[Addition]:
        return frozenset()

    def encode(self, admitted: Admitted, avoided: Collection[Addition]) -> None:
        return None

    def said(self, policy: Policy, reply: Reply) -> Said:
        return self._step.said

    def source(self, policy: Policy, reply: Reply, intake: Intake) -> Source:
        step = self._step
        as_text = bool(policy.text_actions) and not any(call.id for call in step.said.calls)
        offered = None if as_text else step.offered
        return Source(
            "", str, request=self.identity, agent=step.agent, together=as_text, offered=offered, sketch=step.sketch
        )

    def as_round(self, reply: Reply, verdicts: Sequence[Verdict]) -> Round:
        return Round(reply.turn, verdicts)
