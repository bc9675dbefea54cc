"""Puts recorded steps before the core, as the relay does with live ones.

A recording cannot answer an observation. So after a refusal its next step is taken for the model's answer, and the
result of the refused call is not seen.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import NamedTuple

from runbrake.config.policy import Policy
from runbrake.config.schema import Config
from runbrake.core import calls, ceilings, endpoint, limits, replies, results, shadow, steps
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
        played = Played()
        for number, step in enumerate(recorded):
            tariff = None if step.at_endpoint else self._tariff(step.model)
            cost = partial(_cost, step, tariff)
            if not (tariff or step.cost or step.at_endpoint):
                played.unpriced.add(step.model)
            if not played.state.stop:
                draft = Draft(played.state, step.at, may_lapse=False)
                if not draft.state.policy:
                    draft.add(ev.Opened(policy.name, {}))
                is_paid = (
                    _call(draft, policy, step, str(number))
                    if step.at_endpoint
                    else _ask(draft, policy, step, cost, str(number))
                )
                played.state, paid = draft.state, len(played.usages) + (is_paid and step.said.is_step)
                played.acts += [Act(paid, e.action, e.code, e.tool, e.evidence) for e in shadow.acts_in(draft.events)]
            if step.said.is_step:
                played.usages.append(step.usage)
                played.costs.append(cost(step.usage))
        return played


def _cost(step: Step, tariff: Tariff | None, usage: Usage) -> int:
    if tariff:
        return tariff.cost(usage, {})
    return (step.cost or 0) * usage.tokens // max(1, step.usage.tokens)


def _source(policy: Policy, step: Step, key: str) -> calls.Source:
    as_text = bool(policy.text_actions) and not any(call.id for call in step.said.calls)
    offered = None if as_text else step.offered
    return calls.Source(
        key,
        lambda _: "",
        step.at_endpoint,
        key,
        can_wait=False,
        agent=step.agent,
        together=as_text,
        offered=offered,
        sketch=step.sketch,
    )


def _ask(draft: Draft, policy: Policy, step: Step, cost: Callable[[Usage], int], key: str) -> bool:
    """Returns whether the step reached the model."""
    if step.user:
        steps.note_user(draft, policy, step.user)
    results.reconcile(draft, key, step.returned, step.agent)
    ask = ceilings.Ask(cost, lambda: (step.usage.input, 0), step.usage.input, max(1, step.usage.output))
    admitted = steps.admit(draft, policy, ev.StepAdmitted(key, step.model, step.said.is_step), ask)
    if not isinstance(admitted, steps.Admitted):
        return False
    draft.now = max(draft.now, step.ended)
    ceilings.charge(draft, policy.limits, ev.StepSettled(key, step.usage, cost(step.usage)))
    if ceiling := admitted.allowance.set_by:
        limits.stop(draft, ceilings.cut_short(policy.limits, draft, ceiling, 0))
    elif isinstance(verdicts := replies.judge(draft, policy, step.said, _source(policy, step, key)), list):
        replies.note_ending(draft, policy, step.said, verdicts, step.agent)
    return True


def _call(draft: Draft, policy: Policy, step: Step, key: str) -> bool:
    for call, sketch, _ in step.returned:
        verdict = endpoint.admit(draft, policy, call, _source(policy, step, key), resumes=False)
        draft.now = max(draft.now, step.ended)
        if isinstance(verdict, calls.Verdict) and verdict.grant:
            endpoint.settle(draft, policy, call, verdict.grant, endpoint.Result(sketch=sketch))
    return False
