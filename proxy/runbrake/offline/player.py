"""Puts recorded steps before the core, as the relay does with live ones.

A recording cannot answer an observation. So after a refusal its next step is taken for the model's answer, and the
result of the refused call is not seen.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import NamedTuple

from runbrake.config.policy import Policy
from runbrake.config.schema import Config
from runbrake.core import calls, ceilings, limits, replies, results, shadow, steps
from runbrake.core import events as ev
from runbrake.core.draft import Draft
from runbrake.core.state import State
from runbrake.core.terms import Outcome, Usage
from runbrake.offline.recordings import Step
from runbrake.pricing.rates import Tariff
from runbrake.pricing.tariffs import tariff_anywhere


class Act(NamedTuple):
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
        self._tariff = lru_cache(maxsize=256)(partial(tariff_anywhere, config))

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
                paid = len(played.usages) + is_paid
                played.acts += [Act(paid, e.action, e.code, e.tool, e.evidence) for e in shadow.acts_in(draft.events)]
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
    admitted = steps.admit(draft, policy, ev.StepAdmitted(key, step.model), ask)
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
