"""Judges tool calls, in a model's reply and at a tool endpoint alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from runbrake.config.policy import Policy
from runbrake.core import identical, limits, tool_budgets, wording
from runbrake.core.draft import Draft, Wait
from runbrake.core.events import CallGranted, CallRefused, Stopped
from runbrake.core.terms import MAX_NAME, Call, Code, Outcome, clean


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


class Verdict(NamedTuple):
    grant: str = ""
    notice: str = ""
    code: Code | None = None
    observation: str = ""


def could_refuse(policy: Policy, tool: str) -> bool:
    return identical.could_refuse(policy, tool) or tool_budgets.could_refuse(policy, tool)


def guards_tools(policy: Policy) -> bool:
    return bool(policy.loops.identical) or any(could_refuse(policy, tool) for tool in ("", *policy.tools))


def judge(draft: Draft, policy: Policy, calls: Sequence[Call], source: Source) -> list[Verdict] | Stopped | Wait:
    """The first calls that fit are granted. If one of them stops the trajectory or has to wait, none is."""
    trial = draft.trial()
    verdicts: list[Verdict] = []
    refusal_counted = False
    for index, call in enumerate(calls):
        event, verdict, stop = _judge_one(trial, policy, call, f"{source.key}.{index}", source)
        if isinstance(event, CallRefused) and not stop:
            if not event.counts and source.can_wait:
                return Wait()
            event = replace(event, counts=event.counts and not refusal_counted)
            refusal_counted |= event.counts
            stop = limits.for_a_refusal(policy.limits, trial.state, event.tool) if event.counts else None
        if stop:
            draft.add(event)
            return limits.stop(draft, stop)
        trial.add(event)
        verdicts.append(verdict)
    withheld = source.together and any(verdict.code for verdict in verdicts)
    for each in trial.events:
        if not withheld or isinstance(each, CallRefused):
            draft.add(each)
    return [verdict for verdict in verdicts if verdict.code] if withheld else verdicts


def _judge_one(
    draft: Draft, policy: Policy, call: Call, key: str, source: Source
) -> tuple[CallGranted | CallRefused, Verdict, Stopped | None]:
    state, tool, fingerprint, at_endpoint = draft.state, call.tool, call.fingerprint, source.at_endpoint
    arguments = source.quote(call.arguments)

    def say(sentence: Callable[[Code, str, str, str | None], str], code: Code, reason: str) -> str:
        seen = state.history_of(fingerprint, source.agent)
        earlier = source.earlier_result(call) if seen.attempts else None
        recalled = seen.result if source.recalls and seen.result else None
        return sentence(code, tool, reason, recalled if earlier is None else earlier)

    def refuse(code: Code, reason: str, counts: bool = True) -> tuple[CallRefused, Verdict]:
        text = say(wording.observation, code, reason)
        event = CallRefused(
            code,
            source.quote(text),
            counts,
            tool=tool,
            fingerprint=fingerprint,
            at_endpoint=at_endpoint,
            agent=source.agent,
            arguments=arguments,
        )
        return event, Verdict(code=code, observation=text)

    repeat = identical.judge(policy, state, tool, fingerprint, source.agent, at_endpoint)
    if repeat and repeat.action == "stop":
        reason = f"it asked for {tool!r} with the same arguments {repeat.attempt} times"
        stop = Stopped(Outcome.REPEATED_CALL, repeat.limit, repeat.attempt, reason)
        return *refuse(Code.REPEATED_CALL, repeat.reason), stop
    if spent := tool_budgets.exceeded(policy, draft, tool):
        return *refuse(Code.BUDGET_EXCEEDED, spent), None
    if repeat and repeat.action == "refuse":
        return *refuse(Code.REPEATED_CALL, repeat.reason), None
    if tool_budgets.is_held(policy, draft, tool):  # holds alone never stop a trajectory, so this one does not count
        return *refuse(Code.BUDGET_EXCEEDED, "other calls in flight hold the rest of the budget", counts=False), None

    rule = policy.tool(tool)
    notice = say(wording.notice, Code.REPEATED_CALL, repeat.reason) if repeat else ""
    granted = CallGranted(
        key,
        cost=rule.charge,
        call_id=call_key(call.id),
        request=source.request,
        notice=Code.REPEATED_CALL if notice else "",
        estimated=rule.price is None and bool(rule.charge),
        budgets=draft.budget_keys,
        tool=tool,
        fingerprint=fingerprint,
        at_endpoint=at_endpoint,
        agent=source.agent,
        arguments=arguments,
    )
    return granted, Verdict(key, notice), None


def call_key(call_id: str) -> str:
    """A call's id, as it is stored."""
    return clean(call_id[:MAX_NAME])
