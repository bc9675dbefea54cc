"""Judges tool calls, in a model's reply and at a tool endpoint alike."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from runbrake.config.policy import Policy
from runbrake.core import limits, wording, wrap_up
from runbrake.core.entries import LoopScope
from runbrake.core.events import CallGranted, CallRefused, Stopped
from runbrake.core.faults import Cause, Fault
from runbrake.core.loops import progress, sketches
from runbrake.core.rules import identical, retries, tool_budgets
from runbrake.core.state import State
from runbrake.core.transaction import MustWait, Transaction
from runbrake.core.types import MAX_NAME, Call, Code, Finding, Outcome, clean

KEPT_FAILING = 2
"""A tool's results in a row that were marked as errors."""
_SEVERITY = ("stop", "refuse", "notice")
_HELD = Finding("refuse", Code.BUDGET_EXCEEDED, "other calls in flight hold the rest of the budget")


@dataclass(frozen=True)
class Source:
    """Where a batch of calls comes from."""

    key: str
    """Unique to the batch; each grant's key is made from it."""
    quote: Callable[[str], str]
    """Turns outside text into what may be stored of it."""
    at_endpoint: bool = False
    request: str = ""
    earlier_result: Callable[[Call], str | None] = lambda _: None
    """What the same call returned before, by the request at hand."""
    can_wait: bool = True
    """If not, a call that only holds keep out is refused."""
    agent: str = ""
    together: bool = False
    """The agent runs all of the calls or none, so one refusal withholds them all."""
    recalls: bool = True
    """Whether an observation may quote a stored result. Not where the trajectory was only inferred."""
    offered: Collection[str] | None = None
    """The tools that the request offered, if they are known."""
    sketch: Callable[[Call], sketches.CallSketch] = sketches.of_call

    @property
    def scope(self) -> LoopScope:
        return LoopScope(self.agent, self.at_endpoint)


class Verdict(NamedTuple):
    grant: str = ""
    notice: str = ""
    code: Code | None = None
    observation: str = ""


def _is_exempt(policy: Policy, tool: str) -> bool:
    return policy.tool(tool).repeatable or tool in policy.finish_tools


def could_refuse(policy: Policy, tool: str) -> bool:
    stalls = policy.loops.no_progress != "disabled" and not _is_exempt(policy, tool)
    return stalls or identical.could_refuse(policy, tool) or tool_budgets.could_refuse(policy, tool)


def is_unknown(policy: Policy, name: str, offered: Collection[str] | None) -> bool:
    return bool(policy.unknown_tool) and offered is not None and name not in offered


def guards_tools(policy: Policy) -> bool:
    refuses = any(could_refuse(policy, tool) for tool in ("", *policy.tools))
    return refuses or policy.loops.are_watched or bool(policy.unknown_tool or policy.critique) or wrap_up.is_on(policy)


def stall(
    transaction: Transaction, policy: Policy, tool: str, sketch: sketches.CallSketch, scope: LoopScope
) -> Finding | None:
    state, preset = transaction.state, policy.loops.no_progress
    if preset == "disabled" or (tool and _is_exempt(policy, tool)):
        return None
    found = progress.judge(preset, state.trail(scope), tool, sketch, state.step_in(scope), transaction.now)
    return found and Finding(found.action, Code.NO_PROGRESS, found.reason, found.limit, found.used)


def judge(
    transaction: Transaction, policy: Policy, calls: Sequence[Call], source: Source
) -> list[Verdict] | Stopped | MustWait:
    """The first calls that fit are granted. If one of them stops the trajectory or has to wait, none is."""
    trial = transaction.trial() if len(calls) > 1 else transaction
    verdicts: list[Verdict] = []
    refusal_counted = False
    for index, call in enumerate(calls):
        case = _Case(trial, policy, call, source)
        finding = min(case.findings(), key=lambda each: _SEVERITY.index(each.action), default=None)
        if finding is _HELD and source.can_wait:
            return MustWait()
        if finding is _HELD and not (policy.edit_history or source.at_endpoint):
            raise Fault(Cause.BUDGET_HELD, f"{_HELD.reason}; try again")
        if finding is None or finding.action == "notice":
            verdicts.append(case.grant(f"{source.key}.{index}", finding))
            continue
        counts = finding is not _HELD and not refusal_counted  # holds alone never stop a trajectory
        refusal_counted |= counts
        stop = case.stop(finding, counts)
        verdicts.append(case.refuse(finding, counts))
        if stop:
            if trial is not transaction:
                transaction.add(trial.events[-1])
            return limits.stop(transaction, stop)
    withheld = source.together and any(verdict.code for verdict in verdicts)
    for each in () if trial is transaction else trial.events:
        if not withheld or isinstance(each, CallRefused):
            transaction.add(each)
    return [verdict for verdict in verdicts if verdict.code] if withheld else verdicts


class _Case:
    """One call, before the rules."""

    def __init__(self, transaction: Transaction, policy: Policy, call: Call, source: Source) -> None:
        self._transaction, self._policy, self._call, self._source = transaction, policy, call, source
        self._tool, self._fingerprint, self._sketch = call.tool, call.fingerprint, source.sketch(call)

    def findings(self) -> Iterator[Finding]:
        """Of two that are equally severe, the first is the one that the model reads."""
        transaction, policy, tool, source = self._transaction, self._policy, self._tool, self._source
        if policy.unknown_tool and is_unknown(policy, self._call.name, source.offered):
            yield Finding(policy.unknown_tool, Code.UNKNOWN_TOOL, wording.not_offered(source.offered or ()), 0, 1)
        if spent := tool_budgets.exceeded(policy, transaction, tool):
            yield Finding("refuse", Code.BUDGET_EXCEEDED, spent)
        failing = retries.for_a_tool(policy.limits, transaction, self._call) if source.at_endpoint else None
        repeat = identical.judge(policy, transaction.state, tool, self._fingerprint, source.scope)
        yield from filter(None, (failing, repeat, stall(transaction, policy, tool, self._sketch, source.scope)))
        if tool_budgets.is_held(policy, transaction, tool):
            yield _HELD

    def stop(self, finding: Finding, counts: bool) -> Stopped | None:
        policy, state, tool = self._policy, self._transaction.state, self._tool
        stop, reason = None, f"it asked for {tool!r}, and {finding.reason}"
        if finding.action == "stop":
            stop = Stopped(Outcome(finding.code), finding.limit, finding.used, reason)
        elif not policy.edit_history and not self._source.at_endpoint:
            outcome = Outcome.REFUSAL_LIMIT if finding.code is Code.BUDGET_EXCEEDED else Outcome(finding.code)
            stop = Stopped(outcome, finding.limit, finding.used, f"{reason}; `edit_history: false` allows no refusal")
        elif counts:
            stop = limits.for_a_refusal(policy.limits, state, tool)
        return stop and _blaming_the_tool(stop, state, tool)

    def _say(self, sentence: Callable[[Code, str, str, str | None], str], finding: Finding) -> str:
        source = self._source
        seen = self._transaction.state.history_of(self._fingerprint, source.agent)
        earlier = source.earlier_result(self._call) if seen.attempts else None
        recalled = seen.result if source.recalls and seen.result else None
        return sentence(finding.code, self._tool, finding.reason, recalled if earlier is None else earlier)

    def _fields(self, finding: Finding | None) -> dict[str, Any]:
        return {
            "tool": self._tool,
            "fingerprint": self._fingerprint,
            "at_endpoint": self._source.at_endpoint,
            "agent": self._source.agent,
            "arguments": self._source.quote(self._call.arguments),
            "sketch": self._sketch,
            "exempt": _is_exempt(self._policy, self._tool),
            "evidence": clean(finding.reason) if finding else "",
        }

    def refuse(self, finding: Finding, counts: bool) -> Verdict:
        text = self._say(wording.observation, finding)
        self._transaction.add(CallRefused(finding.code, self._source.quote(text), counts, **self._fields(finding)))
        return Verdict(code=finding.code, observation=text)

    def grant(self, key: str, finding: Finding | None) -> Verdict:
        rule = self._policy.tool(self._tool)
        notice = self._say(wording.notice, finding) if finding and self._policy.edit_history else ""
        granted = CallGranted(
            key,
            cost=rule.charge,
            call_id=call_key(self._call.id),
            request=self._source.request,
            notice=finding.code if finding else "",
            estimated=rule.price is None and bool(rule.charge),
            budgets=self._transaction.budget_keys,
            **self._fields(finding),
        )
        self._transaction.add(granted)
        return Verdict(key, notice)


def _blaming_the_tool(stop: Stopped, state: State, tool: str) -> Stopped:
    if (errors := state.tool(tool).errors) < KEPT_FAILING or stop.outcome is Outcome.UNKNOWN_TOOL:
        return stop
    return Stopped(Outcome.TOOL_FAILED, stop.limit, stop.used, f"{stop.reason}. Its last {errors} results were errors")


def call_key(call_id: str) -> str:
    """A call's id, as it is stored."""
    return clean(call_id[:MAX_NAME])
