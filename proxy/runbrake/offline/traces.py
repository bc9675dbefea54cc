"""Gives a recording the trace that it would have had as a live run, which is what `runbrake.waste` reads."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from runbrake import money
from runbrake.config.policy import Policy
from runbrake.core.replies import as_a_call
from runbrake.core.rules import no_progress
from runbrake.core.types import Call
from runbrake.core.views.trace import Traced, TracedCall
from runbrake.offline.recordings import Recording, Step
from runbrake.waste.caches import shortest_cached


@dataclass
class _LastReply:
    waiting: list[tuple[Call, TracedCall]] = field(default_factory=list)
    """Its calls that have no result yet."""
    is_an_answer: bool = True


def of(recording: Recording, policy: Policy) -> list[Traced]:
    """Return the trace, or raise a Fault. The policy says which text is an action, and which tools are `repeatable`."""
    if recording.is_export:
        # Under `text_actions` an export is read from its transcript, which has no usage.
        policy = policy.model_copy(update={"text_actions": None})
    trace = []
    last_replies: defaultdict[str, _LastReply] = defaultdict(_LastReply)
    for step in recording.steps(policy):
        entry = step.traced or _entry(step, last_replies[step.agent])
        for call in entry.calls:
            call.exempt |= bool(call.tool) and no_progress.is_exempt(policy, call.tool)
        trace.append(entry)
    return trace


def _entry(step: Step, last: _LastReply) -> Traced:
    entry = Traced("aside", step.at, max(step.at, step.ended), step.model, step.usage, agent=step.agent)
    entry.cost = money.text(step.cost or 0)
    entry.is_cost_fixed = step.is_cost_fixed
    entry.is_usage_estimated = step.is_usage_estimated
    if step.failed or not step.said.is_step:
        return entry

    entry.kind = "step"
    entry.prefix_change = step.prefix_change
    entry.results = _take_results(step, last)
    calls = step.said.calls or [as_a_call(step.said.text)]
    entry.calls = [TracedCall(call.tool, call.fingerprint, sketch=step.sketch(call)) for call in calls]
    last.waiting = list(zip(calls, entry.calls, strict=True))
    last.is_an_answer = step.said.final and not step.said.calls
    return entry


def _take_results(step: Step, last: _LastReply) -> list[tuple[str, int]] | None:
    """Give the waiting calls the results in a step's request, and return each result's tool and size.

    Return None if the log does not tell, as one that was written without content does not.
    """
    tools = []
    for returned in step.returned:
        tool = returned.call.tool
        for place, (call, traced) in enumerate(last.waiting):
            # Some logs give a result only the id of its call, and some calls have no id.
            if call.id == returned.call.id and (call.id or call.fingerprint == returned.call.fingerprint):
                traced.result = returned.sketch
                tool = call.tool
                del last.waiting[place]
                break
        tools.append(tool)
    has_results = any(returned.sketch for returned in step.returned)
    if not (has_results or last.is_an_answer or step.prefix_change == "history"):
        return None
    return [(tool, size) for tool, size in zip(tools, step.result_bytes, strict=False) if tool]


def with_a_cache(trace: Iterable[Traced]) -> Iterator[Traced]:
    """Give the steps that have no true usage that of a cache which never misses."""
    stored: dict[str, int] = {}
    for entry in trace:
        tokens = entry.usage.input
        is_a_guess = entry.kind == "step" and entry.is_usage_estimated and entry.cost == "0"
        if is_a_guess and tokens >= shortest_cached(entry.model):
            read = stored.get(entry.agent, 0)
            if entry.prefix_change or read > tokens:
                read = 0
            entry.usage = replace(entry.usage, cache_read=read, cache_write=tokens - read)
            stored[entry.agent] = tokens
        yield entry
