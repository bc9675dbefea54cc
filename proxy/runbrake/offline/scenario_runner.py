"""Plays one scenario, and compares each verdict with the one expected. What is in shadow mode is tried as enforced."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from multidict import CIMultiDict

from runbrake.config.lint import Where
from runbrake.config.policy import Policy
from runbrake.config.schema import Config
from runbrake.core import events as ev
from runbrake.core import replies
from runbrake.core.accounting import budgets
from runbrake.core.critique import Review
from runbrake.core.faults import Cause, Fault
from runbrake.core.results import Returned
from runbrake.core.rules import shadow
from runbrake.core.state import State
from runbrake.core.steps import UserMessage
from runbrake.core.types import Call, Outcome, Usage
from runbrake.formats.documents import canonical_text
from runbrake.history import reading
from runbrake.history.text_actions import Actions
from runbrake.offline.driver import StepDriver
from runbrake.offline.player import Player
from runbrake.offline.recordings import NO_MODEL, Step
from runbrake.offline.scenarios import GRANTED, Line, Parallel, Scenario, Verdict
from runbrake.pricing.tariffs import priced_as

START = datetime(2024, 1, 1, tzinfo=UTC).timestamp()
"""A Monday, so that the period of every shared budget has just begun."""
_ROUND = re.compile(r"\$n\b")
_ACTIONS = {"notice": "notice", "refuse": "refused", "stop": "stopped"}


class Failure(NamedTuple):
    where: Where
    subject: str
    expected: str
    got: str


def first_failure(config: Config, player: Player, scenario: Scenario) -> Failure | None:
    """What follows a wrong verdict is no longer the run that its author had in mind."""
    return next(_Rehearsal(config, player, scenario).failures(), None)


class _Rehearsal:
    def __init__(self, config: Config, player: Player, scenario: Scenario) -> None:
        self._config, self._player, self._scenario = config, player, scenario
        self._headers = CIMultiDict(scenario.headers)
        self._policy = config.policy_for(scenario.labels, self._headers)
        self._state, self._now, self._number = State(), START, 0
        self._spent: Counter[str] = Counter()
        self._last = replies.Said([], "", final=False)
        self._returned: list[Returned] = []
        self._user_spoke = True

    def failures(self) -> Iterator[Failure]:
        scenario, policy = self._scenario, self._policy
        if scenario.policy and scenario.policy != (policy and policy.name):
            yield Failure(("policy",), "the policy", scenario.policy, policy.name if policy else "no match")
        for index, line in enumerate(scenario.steps):
            for round in range(1, line.repeat + 1):
                self._now += line.wait
                if line.user:
                    self._hear(line.user)
                elif line.is_a_request:
                    yield from self._compare(("steps", index), line, round)
        stop, outcome = self._state.status.stop, self._state.outcome or Outcome.ABANDONED
        if scenario.outcome and scenario.outcome != outcome:
            got = f"{outcome}: {stop.reason}" if stop else outcome
            yield Failure(("outcome",), "the outcome", scenario.outcome, got)

    def _hear(self, text: str) -> None:
        self._user_spoke = True
        if self._number and not self._last.calls:
            self._returned = [reading.Answer(replies.as_a_call(self._last.text), text).returned]

    def _compare(self, where: Where, line: Line, round: int) -> Iterator[Failure]:
        self._number += 1
        try:
            verdicts = self._play(line, round)
        except Fault as fault:
            verdicts = [Verdict("refused", fault.cause.code, fault.problem)]
        uses = line.uses
        if len(verdicts) != max(1, len(uses)):
            verdicts = [next((each for each in verdicts if each != GRANTED), GRANTED)] * max(1, len(uses))
        for at, got in enumerate(verdicts):
            own = uses[at].expect if uses else None
            if not (expected := own or line.expect or GRANTED).allows(got):
                subject = uses[at].call if uses else "the model call" if line.outage else "the answer"
                subject += f", {round} of {line.repeat}" if line.repeat > 1 else ""
                subject += f", under policy {self._policy.name}" if self._policy else ""
                inner = ("calls", at) if line.calls and (own or not line.expect) else ()
                yield Failure((*where, *inner, "expect"), subject, str(expected), str(got))

    def _play(self, line: Line, round: int) -> list[Verdict]:
        """A verdict for each call, or one for the whole request. Raises Fault."""
        if not (policy := self._policy):
            raise Fault(Cause.NO_POLICY, "no policy matches the scenario's labels and headers")
        levels, model = self._levels(policy), line.model or self._scenario.model
        step, results = self._step(policy, line, round, model or NO_MODEL)
        if model:
            step = step._replace(aliases=[priced_as(upstream, model) for upstream in self._config.upstreams.values()])
        taken = self._player.take(self._state, policy, step, str(self._number), levels)
        self._state = taken.state
        for posting in taken.postings:
            self._spent.update(dict.fromkeys(posting.budgets, posting.spend.cost))
        if not line.endpoint:
            granted = {event.call_id for event in taken.events if isinstance(event, ev.CallGranted)}
            self._returned = [each for each in results if each.call.id in granted or not step.said.calls]
            self._last, self._user_spoke = step.said, False
        return _verdicts(taken)

    def _levels(self, policy: Policy) -> dict[budgets.Counter, budgets.Level]:
        scenario = self._scenario
        enforced = {name: rule.model_copy(update={"mode": "enforce"}) for name, rule in self._config.budgets.items()}
        levels = {}
        for counter in budgets.counters(enforced, policy.name, scenario.labels, self._headers, self._now, True):
            slot = budgets.Slot.from_key(counter.key)
            before = scenario.spent.get(slot.budget, 0) if slot.ends == budgets.period_end(slot.per, START) else 0
            levels[counter] = budgets.Level(before + self._spent[counter.key])
        return levels

    def _step(self, policy: Policy, line: Line, round: int, model: str) -> tuple[Step, list[Returned]]:
        """The step, and what the agent will send back for it."""
        results = [_returned(use, f"{self._number}.{at}", round) for at, use in enumerate(line.uses)]
        actions = Actions(policy.text_actions) if policy.text_actions else None
        text = _text(line.answer or "", round)
        said = reading.said([each.call for each in results], text, True, actions, is_step=not line.endpoint)
        if line.answer is not None and line.result is not None:
            written = said.calls or [replies.as_a_call(text)]
            results = [reading.Answer(call, _text(line.result, round)).returned for call in written]
        step = Step(
            said,
            Usage(line.tokens.input, line.tokens.output),
            model,
            results if line.endpoint else self._returned,
            UserMessage(str(self._number), self._number > 1 and not self._last.calls) if self._user_spoke else None,
            self._now,
            offered=None if line.endpoint else self._scenario.offered,
            at_endpoint=bool(line.endpoint),
            reported_cost=line.cost,
            failed=line.error is not None if line.endpoint else bool(line.outage),
            review=Review(line.critic, () if line.critic == "pass" else (f"`critic: {line.critic}`",)),
        )
        return step, results


def _text(value: object, round: int) -> str:
    return _ROUND.sub(str(round), value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _returned(use: Parallel, call_id: str, round: int) -> Returned:
    """A result that is left out is the same for the same call, and new for a new one."""
    call = Call(call_id, _text(use.call, round), canonical_text(_text(use.arguments, round)))
    if (given := use.result if use.error is None else use.error) is None:
        return reading.Answer(call, "", media=call.fingerprint).returned
    return reading.Answer(call, _text(given, round), failed=use.error is not None).returned


def _verdicts(taken: StepDriver) -> list[Verdict]:
    if stop := taken.state.status.stop:
        return [Verdict("stopped", stop.outcome, stop.reason)]
    verdicts = []
    for event in taken.events:
        acts = [Verdict(_ACTIONS[act.action], act.code, act.evidence) for act in shadow.acts_in([event])]
        verdicts += acts or [GRANTED] * isinstance(event, ev.CallGranted)
    return verdicts
