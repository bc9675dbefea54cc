"""Plays one scenario, and compares each verdict with the one expected. What is in shadow mode is tried as enforced."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from multidict import CIMultiDict

from runbrake import money
from runbrake.admin.actions import Action, Approve, Deny, Setting
from runbrake.config.budgets import Budget
from runbrake.config.lint import Where
from runbrake.config.policy import Policy
from runbrake.config.schema import Config
from runbrake.core import end_users, replies
from runbrake.core import events as ev
from runbrake.core.accounting import budgets
from runbrake.core.accounting.periods import period_end
from runbrake.core.critique import Review
from runbrake.core.faults import Cause, Fault
from runbrake.core.results import Returned
from runbrake.core.rules import shadow
from runbrake.core.state import State
from runbrake.core.steps import UserMessage
from runbrake.core.transaction import Transaction
from runbrake.core.types import Call, Outcome, Usage
from runbrake.formats.documents import canonical_text
from runbrake.history import reading
from runbrake.history.text_actions import Actions
from runbrake.offline.driver import StepDriver
from runbrake.offline.player import Player, with_guardrails
from runbrake.offline.recordings import NO_MODEL, Step
from runbrake.offline.scenarios import APPROVAL, GRANTED, PAUSED, Line, Parallel, Scenario, Verdict

START = datetime(2024, 1, 1, tzinfo=UTC).timestamp()
"""A Monday, so that the period of every shared budget has just begun."""
_ROUND = re.compile(r"\$n\b")
_ACTIONS = {"notice": "notice", "refuse": "refused", "stop": "stopped"}


class Failure(NamedTuple):
    where: Where
    problem: str


class _Request(NamedTuple):
    """A request that is being played."""

    line: Line
    round: int
    step: Step
    results: list[Returned]
    """What the agent will send back for its calls."""
    driver: StepDriver


def first_failure(config: Config, player: Player, scenario: Scenario) -> Failure | None:
    """Stop at the first wrong verdict, since what follows it is not the run that its author had in mind."""
    return next(_ScenarioRun(config, player, scenario).failures(), None)


class _ScenarioRun:
    """It plays the agent, the model and the person of one scenario."""

    def __init__(self, config: Config, player: Player, scenario: Scenario) -> None:
        self._config = config
        self._player = player
        self._scenario = scenario
        self._headers = CIMultiDict(scenario.headers)
        self._policy = config.policy_for(scenario.labels, self._headers)
        if self._policy:
            self._policy = with_guardrails(config, self._policy, scenario.labels, self._headers)
        self._state = State()
        self._now = START
        self._number = 0
        """How many requests have been played."""
        self._spent: dict[str, Counter[float]] = defaultdict(Counter)
        """What the scenario has spent from each counter of a shared budget, by when it no longer counts."""
        self._last = replies.Said([], "", final=False)
        self._returned: list[Returned] = []
        """The results that the agent sends with its next request."""
        self._user_spoke = True
        self._waiting: _Request | None = None
        """The request that waits for a person."""

    def failures(self) -> Iterator[Failure]:
        scenario = self._scenario
        matched = self._policy.name if self._policy else None
        if scenario.policy and scenario.policy != matched:
            yield _mismatch(("policy",), "the policy", scenario.policy, matched or "no match")

        for index, line in enumerate(scenario.steps):
            for round in range(1, line.repeat + 1):
                yield from self._take(("steps", index), line, round)

        outcome: str = self._state.outcome or Outcome.ABANDONED
        if self._waiting:
            outcome = PAUSED
        if scenario.outcome and scenario.outcome != outcome:
            standing = _standing(self._state)
            got = f"{outcome}: {standing.evidence}" if standing else outcome
            yield _mismatch(("outcome",), "the outcome", scenario.outcome, got)

    def _take(self, where: Where, line: Line, round: int) -> Iterator[Failure]:
        if not (line.user or line.is_a_request):
            yield from self._decide_or_wait(where, line)
            return
        self._pass_time(line.wait)
        if self._waiting:
            problem = f"the agent cannot go on, since its last request is {_standing(self._state)}"
            yield Failure(where, f"{problem}. First `grant`, `approve`, `deny`, or `wait` past the timeout")
        elif line.user:
            self._hear(line.user)
        else:
            yield from self._compare(where, line, round)

    def _decide_or_wait(self, where: Where, line: Line) -> Iterator[Failure]:
        """Play a step of the person's. Its verdict is that of the request that was waiting, or else of the run."""
        request = self._waiting
        got = self._pass_time(line.wait)
        if line.action:
            try:
                self._act(line.action)
            except Fault as fault:
                yield Failure(where, f"a person cannot do this here: {fault.problem}")
                return
            got = self._wake()
        elif line.expect and not request:
            yield Failure((*where, "expect"), "`expect` beside a `wait` is on a request that waits, and none does")
            return

        # Neither a denial nor silence is meant to get a request granted, so these have no default.
        expected = line.expect
        if line.grant or line.approve:
            expected = expected or GRANTED
        got = got or _standing(self._state) or GRANTED
        if expected and not expected.allows(got):
            subject = self._subject(request.line, 0, request.round) if request else "the run"
            yield _mismatch((*where, "expect"), subject, expected, got)

    def _act(self, action: Action) -> None:
        """Raise a Fault if the API would refuse the action."""
        if not self._state.exists:
            raise Fault(Cause.NOT_FOUND, "the run has not begun")
        pending = self._state.waits.pending
        if isinstance(action, Approve | Deny) and pending:
            # A scenario knows no ids, so it decides on the calls of one reply in their order.
            action = action.model_copy(update={"pending": next(iter(pending))})
        transaction = Transaction(self._state, self._now)
        action.decide(transaction, Setting(self._config, idempotency_key=""))
        self._state = transaction.state

    def _pass_time(self, seconds: float) -> Verdict | None:
        """Return the verdict on the request that waits, if its time runs out meanwhile."""
        end = self._now + seconds
        verdict = None
        while self._waiting:
            wakes_at = self._waiting.driver.wakes_at
            if wakes_at is None or wakes_at > end:
                break
            self._now = wakes_at
            verdict = self._wake()
        self._now = end
        return verdict

    def _wake(self) -> Verdict | None:
        """Let the request that waits look at the trajectory again, and return its verdict."""
        request = self._waiting
        if not request or not self._policy:
            return None
        self._waiting = None
        try:
            request.driver.go_on(self._state, self._now, self._levels(self._policy, request.line))
        except Fault as fault:
            return _turned_away(fault)
        return _overall(self._take_stock(request))

    def _hear(self, text: str) -> None:
        self._user_spoke = True
        # To the loop rules, a user's message is the result of a reply that had no call.
        if self._number and not self._last.calls:
            self._returned = [reading.Answer(replies.as_a_call(self._last.text), text).returned]

    def _compare(self, where: Where, line: Line, round: int) -> Iterator[Failure]:
        self._number += 1
        try:
            verdicts = self._play(line, round)
        except Fault as fault:
            verdicts = [_turned_away(fault)]
        wanted = max(1, len(line.uses))
        if len(verdicts) != wanted:
            # A verdict on the whole request, such as a stop, stands for each of its calls.
            verdicts = [_overall(verdicts)] * wanted

        for at, got in enumerate(verdicts):
            of_the_call = line.uses[at].expect if line.uses else None
            expected = of_the_call or line.expect or GRANTED
            if expected.allows(got):
                continue
            place = where
            if line.calls and (of_the_call or not line.expect):
                place = (*where, "calls", at)
            yield _mismatch((*place, "expect"), self._subject(line, at, round), expected, got)

    def _subject(self, line: Line, at: int, round: int) -> str:
        if line.uses:
            subject = line.uses[at].call
        elif line.outage:
            subject = "the model call"
        else:
            subject = "the answer"
        if line.repeat > 1:
            subject += f", {round} of {line.repeat}"
        if self._policy:
            subject += f", under policy {self._policy.name}"
        return subject

    def _play(self, line: Line, round: int) -> list[Verdict]:
        """Return a verdict for each call, or one for the whole request. Raise a Fault if that is refused."""
        policy = self._policy
        if not policy:
            raise Fault(Cause.NO_POLICY, "no policy matches the scenario's labels and headers")
        model = line.model or self._scenario.model
        step, results = self._step(policy, line, round, model or NO_MODEL)
        if model:
            step = step._replace(aliases=[upstream.priced_as(model) for upstream in self._config.upstreams.values()])

        taken = self._player.take(self._state, policy, step, str(self._number), self._levels(policy, line))
        return self._take_stock(_Request(line, round, step, results, taken))

    def _take_stock(self, request: _Request) -> list[Verdict]:
        """Take over what a request has done, now that it has ended or must wait, and return its verdicts."""
        line, _, step, results, taken = request
        self._state = taken.state
        for posting in taken.postings:
            for slot in posting.slots:
                self._spent[slot.counter][slot.ends] += posting.amount
        if taken.wakes_at is not None:
            self._waiting = request
        elif not line.endpoint:
            granted = {event.call_id for event in taken.events if isinstance(event, ev.CallGranted)}
            self._returned = [result for result in results if result.call.id in granted or not step.said.calls]
            self._last = step.said
            self._user_spoke = False
        return _verdicts(taken)

    def _levels(self, policy: Policy, line: Line) -> dict[budgets.Counter, budgets.Level]:
        scenario = self._scenario
        enforced = {name: rule.model_copy(update={"mode": "enforce"}) for name, rule in self._config.budgets.items()}
        spender = budgets.Spender(policy.name, scenario.labels, self._headers, end_users.named_in([scenario.user]))

        def may_spend(budget: Budget) -> bool:
            return not line.endpoint or budgets.is_spent_by(budget, line.endpoint, policy.is_priced(line.endpoint))

        levels = {}
        for counter in budgets.counters(enforced, spender, self._now, may_spend):
            slot = counter.slot
            parts = self._spent[slot.counter].copy()
            # What the scenario says was spent beforehand is in the budget's first unit, and dates from the start.
            if slot.unit == enforced[slot.budget].units[0]:
                before = scenario.spent.get(slot.budget, 0)
                if slot.unit == "calls":
                    before //= money.UNIT
                parts[period_end(slot.per, START)] += before
            levels[counter] = budgets.Level.of_parts(parts, 0, self._now)
        return levels

    def _step(self, policy: Policy, line: Line, round: int, model: str) -> tuple[Step, list[Returned]]:
        """Return the step, and what the agent will send back for it."""
        results = [_returned(use, f"{self._number}.{at}", round) for at, use in enumerate(line.uses)]
        actions = Actions(policy.text_actions) if policy.text_actions else None
        text = _text(line.answer or "", round)
        said = reading.said([each.call for each in results], text, True, actions, is_step=not line.endpoint)
        if line.answer is not None and line.result is not None:
            written = said.calls or [replies.as_a_call(text)]
            results = [reading.Answer(call, _text(line.result, round)).returned for call in written]
        user = None
        if self._user_spoke:
            user = UserMessage(str(self._number), follows_no_call=self._number > 1 and not self._last.calls)
        step = Step(
            said,
            Usage(line.tokens.input, line.tokens.output),
            model,
            results if line.endpoint else self._returned,
            user,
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
    given = use.result if use.error is None else use.error
    if given is None:
        return reading.Answer(call, "", media=call.fingerprint).returned
    return reading.Answer(call, _text(given, round), failed=use.error is not None).returned


def _mismatch(where: Where, subject: str, expected: object, got: object) -> Failure:
    return Failure(where, f"{subject}: expected {expected}, got {got}")


def _turned_away(fault: Fault) -> Verdict:
    return Verdict("refused", fault.cause.code, fault.problem)


def _overall(verdicts: list[Verdict]) -> Verdict:
    return next((verdict for verdict in verdicts if verdict != GRANTED), GRANTED)


def _standing(state: State) -> Verdict | None:
    """Return the stop or the wait that keeps the run from going on, if there is one."""
    stop = state.status.stop
    if stop:
        return Verdict("stopped", stop.outcome, stop.reason)
    pause = state.waits.pause
    if pause:
        return Verdict(PAUSED, pause.stop.outcome, pause.stop.reason)
    asked = state.waits.asked()
    if asked:
        return Verdict(PAUSED, APPROVAL, asked[0].reason)
    return None


def _verdicts(taken: StepDriver) -> list[Verdict]:
    standing = _standing(taken.state)
    if standing:
        return [standing]
    verdicts = []
    for event in taken.events:
        # These waits are over, and what came of them follows.
        if isinstance(event, ev.Paused | ev.ApprovalAsked):
            continue
        acts = shadow.acts_in([event])
        verdicts += [Verdict(_ACTIONS[act.action], act.code, act.evidence) for act in acts]
        if isinstance(event, ev.CallGranted) and not acts:
            verdicts.append(GRANTED)
    return verdicts
