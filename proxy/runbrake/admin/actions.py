"""What an operator can do to a trajectory. Each action is the model of its body, with the decision that it makes."""

from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, AliasChoices, Field, StrictBool, StrictStr, model_validator

from runbrake.admin import pending_view
from runbrake.admin.bodies import Signed
from runbrake.config.schema import Config
from runbrake.config.values import Count, Duration, Money
from runbrake.core import decisions, stops
from runbrake.core.events import Amounts, Frozen, Graded, LimitsGranted, Resumed
from runbrake.core.faults import Cause, Fault
from runbrake.core.rules import frozen
from runbrake.core.state import State
from runbrake.core.transaction import Transaction
from runbrake.core.types import MAX_NAME, clean

MAX_NAMES = 100
Remarks = dict[str, object]
"""What the answer says beside the trajectory."""
CallsByName = Annotated[
    dict[Annotated[str, AfterValidator(clean), Field(max_length=MAX_NAME)], Annotated[Count, Field(ge=1)]],
    Field(max_length=MAX_NAMES),
]


class Setting(NamedTuple):
    """What an action knows beside its body."""

    config: Config
    idempotency_key: str


def no_such_trajectory() -> Fault:
    return Fault(Cause.NOT_FOUND, "no trajectory has this id")


class Action(Signed):
    def decide(self, transaction: Transaction, setting: Setting) -> Remarks:
        if not transaction.state.exists:
            raise no_such_trajectory()
        return self._carry_out(transaction, setting) or {}

    def _carry_out(self, transaction: Transaction, setting: Setting) -> Remarks | None:
        raise NotImplementedError


class Stop(Action):
    def _carry_out(self, transaction: Transaction, setting: Setting) -> None:
        stops.kill(transaction, self.note, self.actor)


class Verdict(Action):
    success: StrictBool | None = Field(None, validation_alias=AliasChoices("success", "correct"))

    @model_validator(mode="after")
    def _says_which(self) -> Self:
        if self.success is None:
            raise ValueError('a verdict is {"success": true} or {"success": false}')
        return self

    def _carry_out(self, transaction: Transaction, setting: Setting) -> None:
        transaction.add(Graded(bool(self.success), self.note, self.actor))


class Resume(Action):
    def _carry_out(self, transaction: Transaction, setting: Setting) -> Remarks:
        state = transaction.state
        if state.is_paused:
            raise Fault(Cause.CONFLICT, "this trajectory is not stopped, but paused: use `grant`, `approve` or `deny`")
        if not state.status.stop:
            raise Fault(Cause.CONFLICT, "this trajectory is not stopped")
        if isinstance(state.status.stop, Frozen) and frozen.check(transaction):
            raise Fault(Cause.CONFLICT, f"this trajectory is frozen: end the freeze {state.status.stop.freeze}")
        transaction.add(Resumed(self.note, self.actor))
        return _on_guardrails(state, "resume")


class Approve(Action):
    pending: StrictStr | None = None

    def _carry_out(self, transaction: Transaction, setting: Setting) -> None:
        decisions.approve(transaction, self.pending, self.note, self.actor)


class Deny(Action):
    pending: StrictStr | None = None

    def _carry_out(self, transaction: Transaction, setting: Setting) -> None:
        decisions.deny(transaction, self.pending, self.note, self.actor)


class Grant(Action):
    steps: Count = 0
    cost: Money = 0
    tokens: Count = 0
    duration: Duration = 0
    tool_calls: Count = 0
    tools: CallsByName = Field(default_factory=dict)
    rules: CallsByName = Field(default_factory=dict)
    pending: StrictStr | None = None

    @property
    def amounts(self) -> Amounts:
        return Amounts(self.steps, self.duration, self.tokens, self.cost, self.tool_calls, self.tools, self.rules)

    @model_validator(mode="after")
    def _adds_something(self) -> Self:
        if self.amounts == Amounts():
            raise ValueError("a grant adds to at least one of steps, cost, tokens, duration, tool_calls, tools, rules")
        return self

    def _carry_out(self, transaction: Transaction, setting: Setting) -> Remarks:
        granted = LimitsGranted(self.amounts, setting.idempotency_key, note=self.note, actor=self.actor)
        policy = setting.config.policy_named(transaction.state.status.policy)
        if not decisions.grant(transaction, granted, policy, self.pending):
            return {"repeated": True, "notice": "this grant was made before, and counts once"}
        return _what_still_stands(transaction.state)


ACTIONS: dict[str, type[Action]] = {
    "stop": Stop,
    "resume": Resume,
    "verdict": Verdict,
    "grant": Grant,
    "approve": Approve,
    "deny": Deny,
}


def _what_still_stands(state: State) -> Remarks:
    """Say why a grant has not let the run go on, if it has not."""
    stop = state.status.stop
    pause = state.waits.pause
    if pause and pause.stop.ancestor:
        return {
            "notice": f"it is still paused, at a limit of its ancestor {pause.stop.ancestor!r}: grant that one more"
        }
    if pause:
        [(limit, amount)] = pending_view.shortfall(pause, state.waits.short_by).items()
        return {"notice": f"it is still paused: `{limit}` needs at least {amount} more"}
    if stop and not stop.guardrail:
        return {"notice": f"it is still stopped, since this grant does not cure {stop.outcome}: {stop.reason}"}
    return _on_guardrails(state, "grant")


def _on_guardrails(state: State, action: str) -> Remarks:
    """Say what a resume or a grant does not give back."""
    stop = state.status.stop
    if stop and stop.guardrail:
        notice = (
            f"no {action} raises a guardrail: {stop.guardrail!r} keeps its counts, so unless it has been raised in the "
            "config, it stops the trajectory again"
        )
        return {"notice": notice, "guardrail": stop.guardrail}
    names = [repr(name) for name, limits in state.guarding.stored.items() if not limits.shadow]
    if names:
        return {"notice": f"no {action} raises a guardrail, so the counts of {', '.join(names)} stand"}
    return {}
