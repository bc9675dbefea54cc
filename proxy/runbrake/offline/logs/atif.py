"""The Agent Trajectory Interchange Format, in which one document is one run."""

from collections import defaultdict
from dataclasses import replace

from msgspec.structs import astuple

from runbrake.core.faults import Cause, Fault
from runbrake.core.loops.novelty import MODEL_LATENCY
from runbrake.core.types import Usage
from runbrake.formats.content import text_of
from runbrake.formats.documents import Json, as_count, as_object, as_objects, as_text
from runbrake.offline.logs import fields, messages
from runbrake.offline.logs.calls import LoggedCall, usd
from runbrake.offline.logs.reader import Run

_SOURCES = ("system", "user", "agent")
# The format has no field for these, so each writer puts them into an `extra` under its own name.
_CACHE_WRITES = ("cache_creation_input_tokens", "cache_write_input_tokens", "cache_write_tokens")
_REASONING = ("reasoning_tokens", "reasoning_output_tokens")
_ERROR_FLAGS = ("is_error", "tool_result_is_error")
_TOKENS_A_SECOND = 50
"""How fast a model is taken to write."""
_MAX_CALLS_A_STEP = 1000


def recognises(document: Json) -> bool:
    return as_text(document.get("schema_version")).upper().startswith("ATIF")


def run(document: Json, place: str) -> Run:
    """Read a document, or raise a Fault. One that has no id is known by its `place`."""
    version = as_text(document.get("schema_version"))
    if not version.upper().startswith("ATIF-V1"):
        raise Fault(Cause.BAD_REQUEST, f"this release reads ATIF-v1, and not {version[:40]!r}")
    name = fields.name(document.get("session_id") or document.get("trajectory_id"))
    return Run(name or place, _calls_in(document, agent=""))


def _calls_in(document: Json, agent: str) -> list[LoggedCall]:
    steps = document.get("steps")
    if not isinstance(steps, list):
        raise Fault(Cause.BAD_REQUEST, "an ATIF document needs a list of `steps`")
    calls: list[LoggedCall] = []
    conversations = defaultdict[str, _Conversation](lambda: _Conversation(as_object(document.get("agent"))))
    for at, step in enumerate(map(as_object, steps)):
        if as_text(step.get("source")).lower() not in _SOURCES:
            raise Fault(Cause.BAD_REQUEST, f"`steps[{at}]` needs a `source` that is one of {', '.join(_SOURCES)}")
        if step.get("is_copied_context"):
            continue
        extra = as_object(step.get("extra"))
        speaker = agent
        if extra.get("is_sidechain"):
            speaker = f"{agent}/{fields.name(extra.get('agent_id'))}"
        calls += [replace(call, agent=speaker, is_main=not speaker) for call in conversations[speaker].add(step)]

    delegated = []
    for number, embedded in enumerate(as_objects(document.get("subagent_trajectories"))):
        delegated += _calls_in(embedded, f"{agent}/{number}")
    # Times put the calls in order. Without them, it is only known that the sub-agents did not have the last word.
    return [*calls[:-1], *delegated, *calls[-1:]]


class _Conversation:
    def __init__(self, agent: Json) -> None:
        self._model = fields.name(agent.get("model_name"))
        self._offered = fields.tool_names(agent.get("tool_definitions"))
        self._next = LoggedCall()
        self._unanswered: set[str] = set()
        """The ids of the last reply's calls, until a result comes."""
        self._had_usage = False
        self._last_time = 0.0

    def add(self, step: Json) -> list[LoggedCall]:
        """Take in a step, and return the model calls that it stands for."""
        source = step["source"].lower()
        results = as_objects(as_object(step.get("observation")).get("results"))
        at = fields.seconds(step.get("timestamp"))
        calls = []
        if source == "agent" and self._is_a_model_call(step, results):
            calls = self._model_calls(step, at)
        else:
            self._next.at = at
            if not results and (source != "agent" or "llm_call_count" not in step):
                self._add_message(source, step.get("message") or "")
        self._last_time = at

        if "context_management" in as_object(step.get("extra")):
            self._next.has_new_history = True
        else:
            self._add_results(results, step)
        return calls

    def _is_a_model_call(self, step: Json, results: list[Json]) -> bool:
        """Tell a model call from a step that only holds the results of the one before."""
        if isinstance(step.get("llm_call_count"), int):
            return bool(step["llm_call_count"] > 0)
        if _usage(as_object(step.get("metrics"))):
            return True
        call_ids = {as_text(call.get("tool_call_id")) for call in as_objects(step.get("tool_calls"))}
        if not results:
            # Where model calls have metrics, a bare message after a call is that call's result.
            return bool(call_ids) or not (self._unanswered and self._had_usage)
        if call_ids:
            return not call_ids <= self._unanswered
        names_a_call = any(result.get("source_call_id") for result in results)
        return bool(step.get("message")) and not self._unanswered and not names_a_call

    def _model_calls(self, step: Json, at: float) -> list[LoggedCall]:
        metrics = as_object(step.get("metrics"))
        tool_calls = [
            messages.call(call.get("tool_call_id"), call.get("function_name"), call.get("arguments") or {})
            for call in as_objects(step.get("tool_calls"))
        ]
        call = self._next
        call.reply = messages.turn(text_of({"content": step.get("message")}), tool_calls)
        call.usage = _usage(metrics)
        call.usd = usd(metrics.get("cost_usd"))
        call.model = fields.name(step.get("model_name")) or self._model
        call.offered = self._offered
        call.at = min(at, call.at or self._likely_start(call, at))
        call.ended = at
        self._next = LoggedCall()
        self._had_usage = call.usage is not None
        self._unanswered = {each["id"] for each in tool_calls}
        return _divided(call, as_count(step.get("llm_call_count")))

    def _likely_start(self, call: LoggedCall, ended: float) -> float:
        """A step has one time. Of the gap before it, only what a model would not take is put down to the tools."""
        if not self._last_time:
            return ended
        output = call.usage.output if call.usage else 0
        return max(self._last_time, ended - MODEL_LATENCY - output / _TOKENS_A_SECOND)

    def _add_message(self, source: str, content: object) -> None:
        # Some writers give a result as the message of the next step.
        if self._unanswered:
            self._next.news.append(messages.result("", content))
            self._unanswered = set()
        else:
            self._next.news.append(messages.spoken(source, content))

    def _add_results(self, results: list[Json], step: Json) -> None:
        for result in results:
            call_id = as_text(result.get("source_call_id"))
            if call_id or self._unanswered:
                # A flag on the step can only be about a result that is alone in it.
                failed = _error_flag(result)
                if failed is None and len(results) == 1:
                    failed = _error_flag(step)
                self._next.news.append(messages.result(call_id, result.get("content"), failed))
            else:
                # The action was in the reply's text, so its agent sent this as a user.
                self._next.news.append(messages.spoken("user", result.get("content")))
        answered = {as_text(result.get("source_call_id")) for result in results}
        self._unanswered -= self._unanswered if "" in answered else answered


def _error_flag(holder: Json) -> bool | None:
    places = (holder, as_object(holder.get("extra")))
    flags = [place.get(name) for place in places for name in _ERROR_FLAGS]
    return max((flag for flag in flags if isinstance(flag, bool)), default=None)


def _usage(metrics: Json) -> Usage | None:
    metrics = fields.counts(metrics)
    extra = as_object(metrics.get("extra"))
    return fields.usage(
        as_count(metrics.get("prompt_tokens")),
        as_count(metrics.get("completion_tokens")),
        as_count(metrics.get("cached_tokens")),
        fields.count(extra, _CACHE_WRITES),
        fields.count(extra, _REASONING),
    )


def _divided(call: LoggedCall, count: int) -> list[LoggedCall]:
    """Share a step out among the model calls that it adds up. The first has its request, and the last its reply."""
    if count <= 1:
        return [call]
    if count > _MAX_CALLS_A_STEP:
        raise Fault(Cause.BAD_REQUEST, f"an `llm_call_count` is above {_MAX_CALLS_A_STEP}")
    parts = []
    for number in range(count):
        part = replace(call, news=[], reply=None, may_be_final=False, has_new_history=False)
        if call.usage:
            part.usage = Usage(*((total + number) // count for total in astuple(call.usage)))
        if call.usd:
            part.usd = call.usd / count
        parts.append(part)
    parts[0] = replace(parts[0], news=call.news, has_new_history=call.has_new_history)
    parts[-1] = replace(parts[-1], reply=call.reply, may_be_final=True)
    return parts
