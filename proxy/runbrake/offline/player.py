"""Puts recorded steps before the core, as the relay does with live ones.

A recording cannot answer an observation. So after a refusal its next step is taken for the model's answer, and the
result of the refused call is not seen.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from runbrake.config.policy import Policy
from runbrake.config.schema import Config
from runbrake.core import calls, critique, endpoint, replies, results, steps, stops
from runbrake.core import events as ev
from runbrake.core.accounting import ceilings
from runbrake.core.accounting.budgets import Counter, Level
from runbrake.core.rules import duration, shadow
from runbrake.core.rules.case import Source
from runbrake.core.state import State
from runbrake.core.transaction import NO_BUDGETS, Transaction
from runbrake.core.types import Outcome, Usage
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
        self.tariff = lru_cache(maxsize=256)(partial(tariff_anywhere, config))

    def play(self, policy: Policy, recorded: Iterable[Step]) -> Played:
        played = Played()
        for number, step in enumerate(recorded):
            tariff = None if step.at_endpoint else self.tariff(step.model)
            if not (tariff or step.cost or step.at_endpoint):
                played.unpriced.add(step.model)
            if not played.state.status.stop:
                transaction = self.take(played.state, policy, step, str(number))
                is_paid = any(isinstance(event, ev.StepAdmitted) and event.is_step for event in transaction.events)
                played.state, paid = transaction.state, len(played.usages) + is_paid
                played.acts += [
                    Act(paid, e.action, e.code, e.tool, e.evidence) for e in shadow.acts_in(transaction.events)
                ]
            if step.said.is_step:
                played.usages.append(step.usage)
                played.costs.append(_cost(step, tariff, step.usage))
        return played

    def take(
        self, state: State, policy: Policy, step: Step, key: str, levels: Mapping[Counter, Level] = NO_BUDGETS
    ) -> Transaction:
        """All that the policy makes of one step. `key` is unique to it."""
        transaction = Transaction(state, step.at, levels, may_lapse=False)
        if not state.status.policy:
            transaction.add(ev.Opened(policy.name, {}))
        if step.at_endpoint:
            _call(transaction, policy, step, key)
        else:
            _ask(transaction, policy, step, partial(_cost, step, self.tariff(step.model)), key)
        return transaction


def _cost(step: Step, tariff: Tariff | None, usage: Usage) -> int:
    if tariff:
        return tariff.cost(usage, {})
    return (step.cost or 0) * usage.tokens // max(1, step.usage.tokens)


def _source(policy: Policy, step: Step, key: str) -> Source:
    as_text = bool(policy.text_actions) and not any(call.id for call in step.said.calls)
    offered = None if as_text else step.offered
    return Source(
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


def _ask(transaction: Transaction, policy: Policy, step: Step, cost: Callable[[Usage], int], key: str) -> None:
    if step.user:
        steps.note_user(transaction, policy, step.user)
    results.reconcile(transaction, key, step.returned, step.agent)
    usage, levels = step.usage, transaction.levels
    ask = ceilings.Ask(cost, lambda: (step.usage.input, 0), usage.input, max(1, usage.output))
    admitted = steps.admit(transaction, policy, ev.StepAdmitted(key, step.model, step.said.is_step), ask)
    if not isinstance(admitted, steps.Admitted):
        return
    if step.failed:
        transaction.add(ev.StepSettled(key, failed=True, upstream="failed"))
        return
    if cap := admitted.allowance.cap:
        usage = replace(usage, output=cap, reasoning=min(usage.reasoning, cap))
    transaction.now, spent = max(transaction.now, step.ended), cost(usage)
    settled = ev.StepSettled(key, usage, spent, budgets=admitted.event.budgets, upstream="answered")
    ceilings.charge(transaction, policy.limits, settled)
    transaction.levels = {counter: Level(level.used + spent) for counter, level in levels.items()}
    if ceiling := admitted.allowance.set_by:
        stops.stop(transaction, ceilings.cut_short(policy.limits, transaction, ceiling, spent))
    elif not _is_cut(transaction, policy):
        _judge(transaction, policy, step, key)


def _is_cut(transaction: Transaction, policy: Policy) -> bool:
    """`duration` also ends a call in flight."""
    stop = transaction.state.status.final_stop or duration.check(transaction, policy)
    return bool(stop and stops.stop(transaction, stop))


def _judge(transaction: Transaction, policy: Policy, step: Step, key: str) -> None:
    review = step.review if critique.draft_in(policy, step.said) is not None else None
    outcome = critique.decide(transaction, policy, review, str) if review else Outcome.COMPLETED
    if not isinstance(outcome, Outcome):
        return
    if isinstance(verdicts := replies.judge(transaction, policy, step.said, _source(policy, step, key)), list):
        replies.note_ending(transaction, policy, step.said, verdicts, step.agent, outcome)


def _call(transaction: Transaction, policy: Policy, step: Step, key: str) -> None:
    for call, sketch, _ in step.returned:
        verdict = endpoint.admit(transaction, policy, call, _source(policy, step, key), resumes=False)
        transaction.now = max(transaction.now, step.ended)
        if isinstance(verdict, calls.Verdict) and verdict.grant:
            cause = ev.OUTAGE if step.failed else ""
            result = endpoint.Result(cost=step.reported_cost, failed=step.failed, sketch=sketch, cause=cause)
            endpoint.settle(transaction, policy, call, verdict.grant, result)
            _is_cut(transaction, policy)
