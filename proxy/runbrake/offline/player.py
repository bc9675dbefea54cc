"""Puts recorded steps before the core, as the relay does with live ones.

A recording cannot answer an observation. So after a refusal its next step is taken for the model's answer, and the
result of the refused call is not seen.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from runbrake.config.policy import Policy
from runbrake.config.schema import MODEL_KINDS, Config, Upstream
from runbrake.core import calls, ceilings, limits, replies, results, steps
from runbrake.core import events as ev
from runbrake.core.draft import Draft
from runbrake.core.state import State
from runbrake.core.terms import Outcome, Usage
from runbrake.offline.recordings import Step
from runbrake.pricing.rates import Tariff
from runbrake.pricing.tariffs import find_tariff

_ANY_UPSTREAM = Upstream(kind="openai", url="http://recorded.invalid")


class Act(NamedTuple):
    """A notice, a refusal or a stop."""

    step: int
    """The steps that were paid for when it happened."""
    action: str
    code: str
    tool: str
    evidence: str


@dataclass
class Played:
    acts: list[Act] = field(default_factory=list)
    usages: list[Usage] = field(default_factory=list)
    """Of every recorded step, also those after a stop; `costs` likewise."""
    costs: list[int] = field(default_factory=list)
    unpriced: set[str] = field(default_factory=set)
    state: State = field(default_factory=State)

    def first(self, *actions: str) -> Act | None:
        return next((act for act in self.acts if act.action in actions), None)

    def step_of_first(self, *actions: str) -> int | None:
        return act.step if (act := self.first(*actions)) else None

    @property
    def outcome(self) -> str:
        return stop.code if (stop := self.first("stop")) else self.state.outcome or Outcome.ABANDONED


class Player:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._tariff = lru_cache(maxsize=256)(self._find_tariff)

    def _find_tariff(self, model: str) -> Tariff | None:
        aliased = (
            each for each in self._config.upstreams.values() if each.kind in MODEL_KINDS and model in each.models
        )
        return find_tariff(self._config, next(aliased, _ANY_UPSTREAM), model)

    def play(self, policy: Policy, recorded: Iterable[Step]) -> Played:
        played, stopped = Played(), False
        for step in recorded:
            tariff = self._tariff(step.model)
            if not tariff:
                played.unpriced.add(step.model)
            if not stopped:
                draft = Draft(played.state, step.at, may_lapse=False)
                is_paid = _decide(draft, policy, step, tariff, key=str(len(played.usages)))
                played.state = draft.state
                played.acts += _acts(draft.events, len(played.usages) + is_paid)
                stopped = bool(draft.state.stop)
            played.usages.append(step.usage)
            played.costs.append(tariff.cost(step.usage, {}) if tariff else 0)
        return played


def _decide(draft: Draft, policy: Policy, step: Step, tariff: Tariff | None, key: str) -> bool:
    """Returns whether the step reached the model."""

    def cost(usage: Usage) -> int:
        return tariff.cost(usage, {}) if tariff else 0

    if not draft.state.policy:
        draft.add(ev.Opened(policy.name, {}))
    if step.user:
        steps.note_user(draft, policy, step.user)
    results.reconcile(draft, key, step.returned, step.agent)
    ask = ceilings.Ask(cost, lambda: (step.usage.input, 0), step.usage.input, max(1, step.usage.output))
    admitted = steps.admit(draft, policy.limits, ev.StepAdmitted(key, step.model), ask)
    if not isinstance(admitted, steps.Admitted):
        return False
    ceilings.charge(draft, policy.limits, ev.StepSettled(key, step.usage, cost(step.usage)))
    if ceiling := admitted.allowance.set_by:
        limits.stop(draft, ceilings.cut_short(policy.limits, draft, ceiling, 0))
        return True
    as_text = not any(call.id for call in step.said.calls) and bool(policy.text_actions)
    source = calls.Source(
        key,
        lambda _: "",
        request=key,
        can_wait=False,
        agent=step.agent,
        together=as_text,
        offered=None if as_text else step.offered,
        sketch=step.sketch,
    )
    if isinstance(verdicts := replies.judge(draft, policy, step.said, source), list):
        replies.note_ending(draft, policy, step.said, verdicts, step.agent)
    return True


def _acts(events: list[ev.Event], step: int) -> list[Act]:
    """The refusal that ends a trajectory counts as its stop."""
    last = events[-1] if events else None
    if isinstance(last, ev.Stopped):
        tools = [event.tool for event in events if isinstance(event, ev.CallRefused)]
        return [Act(step, "stop", last.outcome, "".join(tools), last.reason)]
    acts = []
    for event in events:
        if isinstance(event, ev.CallRefused):
            acts.append(Act(step, "refusal", event.code, event.tool, event.evidence))
        elif isinstance(event, ev.CallGranted | ev.Replied) and event.notice:
            acts.append(Act(step, "notice", event.notice, getattr(event, "tool", ""), event.evidence))
    return acts
