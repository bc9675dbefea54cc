"""OpenTelemetry's GenAI spans. A run is a `gen_ai.conversation.id`, or else a trace."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from runbrake.core.types import Usage
from runbrake.formats.documents import Json, as_objects, as_text
from runbrake.offline.logs import fields, litellm, messages, spans
from runbrake.offline.logs.calls import LoggedCall, usd
from runbrake.offline.logs.linking import Linker, Request
from runbrake.offline.logs.reader import Reader, Remark, Run
from runbrake.offline.logs.spool import Spool

_MODEL_CALLS = ("chat", *litellm.CALL_TYPES)
# The conventions have renamed these, and instrumentations had names of their own before there were any.
_INPUT = ("input_tokens", "prompt_tokens")
_OUTPUT = ("output_tokens", "completion_tokens")
_CACHE_READ = ("cache_read.input_tokens", "cache_read_input_tokens", "input_tokens.cached", "details.cache_read_tokens")
_CACHE_WRITE = (
    *("cache_creation.input_tokens", "cache_write.input_tokens", "cache_creation_input_tokens"),
    *("input_tokens.cache_write", "details.cache_write_tokens"),
)
_REASONING = ("reasoning.output_tokens", "reasoning_tokens", "output_tokens.reasoning", "details.reasoning_tokens")
_COSTS = ("gen_ai.usage.cost", "gen_ai.cost.total_cost", "operation.cost")
_CALLING = ("tool_call", "tool_calls", "tool_use")
_CUT = ("length", "max_tokens")
_MAX_DEPTH = 200


class _ToolRun(NamedTuple):
    call: Json
    result: Json


class _Node(NamedTuple):
    """What is kept of a span until its trace is whole."""

    id: str
    parent: str
    start: float
    operation: str
    conversation: str
    request: Request | None
    tool_run: _ToolRun | None


class OpenTelemetry(Reader):
    has_other_lines = True
    """The exporters write logs and metrics into the same file."""

    def __init__(self) -> None:
        self._traces = Spool[_Node]()

    @staticmethod
    def recognises(document: Json) -> bool:
        return spans.holds_spans(document)

    def add(self, document: Json, file: str) -> None:
        for span in spans.spans_in(document):
            operation = as_text(span.attributes.get("gen_ai.operation.name")).lower()
            conversation = fields.name(span.attributes.get("gen_ai.conversation.id"))
            tool_run = _tool_run(span) if operation == "execute_tool" else None
            node = _Node(span.id, span.parent, span.start, operation, conversation, _request(span, operation), tool_run)
            # An exporter that is not sure of a delivery sends the span again.
            self._traces.add(span.trace, node, f"{span.id} {span.start}" if span.id else "")

    def runs(self) -> Iterator[Run | Remark]:
        linker = Linker()
        for trace, nodes in self._traces.groups():
            for request in _Trace(trace, nodes).requests():
                linker.add(request, identity="")
        self._traces.close()

        count = strays = 0
        for run, is_stray in linker.runs():
            count += 1
            strays += is_stray
            yield run
        if not count:
            yield Remark("no span is a model call by the GenAI conventions: none has a `gen_ai.operation.name` of one")
        if strays > 1:
            yield Remark(
                f"{strays:,} model calls are alone in their traces and have no messages, so each counts as a run. "
                "If they are not, put a span around each run, or set `gen_ai.conversation.id`"
            )


class _Trace:
    """Reads from the tree of spans whose each model call is, and which tools it led to."""

    def __init__(self, trace: str, nodes: list[_Node]) -> None:
        self._id = trace
        self._nodes = sorted(nodes, key=lambda node: node.start)
        self._by_id = {node.id: node for node in nodes if node.id}
        conversations = {node.conversation for node in nodes} - {""}
        self._only_conversation = conversations.pop() if len(conversations) == 1 else ""

    def requests(self) -> Iterator[Request]:
        by_agent: dict[tuple[str, str], list[Request]] = {}
        for node, request in self._model_calls():
            conversation, request.delegation = self._agent_of(node)
            request.name = conversation or self._id
            request.is_named = bool(conversation)
            by_agent.setdefault((conversation, request.delegation), []).append(request)

        for node in self._nodes:
            if not node.tool_run:
                continue
            # A tool runs for its agent's latest model call. One that starts at the same moment is the next.
            requests = by_agent.get(self._agent_of(node), [])
            earlier = bisect_left(requests, node.start, key=lambda request: request.call.at)
            if earlier:
                _add_tool_run(requests[earlier - 1], node.tool_run)
        for requests in by_agent.values():
            yield from requests

    def _model_calls(self) -> Iterator[tuple[_Node, Request]]:
        """Yield each model call once, though a framework and the SDK below it may each have a span for it."""
        candidates = [(node, node.request) for node in self._nodes if node.request]
        inner_calls = Counter(above.id for node, _ in candidates for above in self._ancestors(node))
        # Of two spans for one call the inner is kept, unless the outer has the messages.
        stand_ins = {node.id for node, request in candidates if inner_calls[node.id] == 1 and request.has_history}
        for node, request in candidates:
            is_stood_for = any(above.id in stand_ins for above in self._ancestors(node))
            if not is_stood_for and (node.id in stand_ins or not inner_calls[node.id]):
                yield node, request

    def _agent_of(self, node: _Node) -> tuple[str, str]:
        """Return a span's conversation id, and the id of the span in which its sub-agent runs, if it has one."""
        above = list(self._ancestors(node))
        conversation = next((each.conversation for each in [node, *above] if each.conversation), "")
        agents = [each for each in above if each.operation == "invoke_agent"]
        # The outermost agent is the main one.
        delegations = [each for each in above if each.tool_run] or agents[:-1]
        return conversation or self._only_conversation, delegations[0].id if delegations else ""

    def _ancestors(self, node: _Node) -> Iterator[_Node]:
        for _ in range(_MAX_DEPTH):
            if node.parent not in self._by_id:
                return
            node = self._by_id[node.parent]
            yield node


def _add_tool_run(request: Request, tool_run: _ToolRun) -> None:
    """A tool's span says whether it failed. Where the reply was not captured, it also shows the call."""
    call = request.call
    call.results.append(tool_run.result)
    if request.has_reply:
        return
    call.may_be_final = False
    call.reply = call.reply or messages.turn("")
    asked = call.reply["tool_calls"]
    call_id = tool_run.call["id"]
    call.reply["tool_calls"] = [*(each for each in asked if not call_id or each["id"] != call_id), tool_run.call]


def _tool_run(span: spans.Span) -> _ToolRun:
    get = span.attributes.get
    call_id = get("gen_ai.tool.call.id") or span.id
    call = messages.call(call_id, get("gen_ai.tool.name") or "(unnamed)", get("gen_ai.tool.call.arguments"))
    return _ToolRun(call, messages.result(call_id, get("gen_ai.tool.call.result"), span.failed or None))


def _request(span: spans.Span, operation: str) -> Request | None:
    """Read a span if it is a model call. That of an agent or a tool may have usage too, which is its calls' sum."""
    get = span.attributes.get
    usage = _usage(span.attributes)
    # Early instrumentations name no operation.
    is_unnamed_call = not operation and usage and usage.output and get("gen_ai.request.model")
    if not (operation in _MODEL_CALLS or is_unnamed_call) or (span.failed and not usage):
        return None

    outputs = as_objects(fields.parsed(get("gen_ai.output.messages")))[:1]
    reasons = fields.parsed(get("gen_ai.response.finish_reasons"))
    reasons = [*(reasons if isinstance(reasons, list) else [reasons]), *(each.get("finish_reason") for each in outputs)]
    has_calls = any(reason in _CALLING for reason in reasons)
    history = _history(span.attributes)
    request = Request(
        LoggedCall(
            reply=_reply(outputs, has_calls, is_captured=bool(history)),
            usage=usage,
            model=fields.name(get("gen_ai.response.model") or get("gen_ai.request.model")),
            at=span.start,
            ended=span.end,
            usd=next(filter(None, (usd(get(key)) for key in _COSTS)), None),
            may_be_final=not has_calls and not any(reason in _CUT for reason in reasons),
        )
    )
    reply = request.call.reply
    request.has_reply = bool(reply and not any(map(messages.is_unrecorded, reply["tool_calls"])))
    if history:
        request.read(history, fields.parsed(get("gen_ai.tool.definitions")))
    request.note_reply_ids(as_text(get("gen_ai.response.id")), as_text(get("gen_ai.request.previous_response.id")))
    return request


def _usage(attributes: Json) -> Usage | None:
    counts = {key.removeprefix("gen_ai.usage."): fields.whole_number(value) for key, value in attributes.items()}
    return fields.usage(
        *(fields.count(counts, keys) for keys in (_INPUT, _OUTPUT, _CACHE_READ, _CACHE_WRITE, _REASONING))
    )


def _history(attributes: Json) -> list[Json]:
    """Return the request's messages, or none if their content was not captured."""
    logged = as_objects(fields.parsed(attributes.get("gen_ai.input.messages")))
    history = messages.with_whole_turns(message for each in logged for message in _converted(each, is_captured=True))
    # Some instrumentations keep the outline of the messages when they leave the content out.
    if not any(message["content"] not in (None, "", litellm.REDACTED) for message in history):
        return []
    instructions = fields.parsed(attributes.get("gen_ai.system_instructions"))
    if instructions:
        history.insert(0, messages.spoken("system", instructions))
    return history


def _reply(outputs: list[Json], has_calls: bool, is_captured: bool) -> Json | None:
    """Return the reply, or None if what it said was not captured."""
    for output in outputs:
        for reply in filter(messages.is_turn, _converted(output | {"role": "assistant"}, is_captured)):
            has_text = reply["content"] not in ("", litellm.REDACTED)
            if reply["tool_calls"] or (has_text and not has_calls):
                return reply
    return None


def _converted(message: Json, is_captured: bool) -> list[Json]:
    """Convert a message of the conventions. Some writers leave a provider's own messages or blocks as they are."""
    if "parts" not in message:
        return messages.as_chat([message])
    calls = []
    results = []
    blocks = []
    for part in as_objects(message["parts"]):
        kind = part.get("type")
        if kind == "tool_call":
            arguments = part.get("arguments")
            if is_captured and arguments is None:
                arguments = {}
            calls.append(messages.call(part.get("id"), part.get("name"), arguments))
        elif kind == "tool_call_response":
            content = part.get("response", part.get("result"))
            results.append(messages.result(part.get("id"), content, part.get("is_error") is True or None))
        elif kind == "text":
            blocks.append({"type": "text", "text": as_text(part.get("content", part.get("text")))})
        else:
            blocks.append(part)

    converted = results
    if blocks:
        converted += messages.as_chat([message | {"content": blocks}])
    if calls:
        converted.append(messages.turn("", calls))
    return messages.with_whole_turns(converted)
