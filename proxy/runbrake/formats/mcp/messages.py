"""MCP over Streamable HTTP: JSON-RPC messages, alone or in a batch."""

import json
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from runbrake.core.faults import Cause, Fault
from runbrake.core.types import Call
from runbrake.formats.base import Problem
from runbrake.formats.content import in_place_of_text, opaque_in, text_of
from runbrake.formats.documents import Json, as_object, as_objects, as_text, canonical

COST_KEY = "runbrake/cost"
MAX_BATCH = 100


class ToolCall(NamedTuple):
    call: Call
    resumes: bool
    """It says that it answers an `input_required` result."""
    session: str
    """Codex names its run here."""


class Answer(NamedTuple):
    text: str
    cost: object
    failed: bool
    paused: bool
    media: str
    """A digest of the parts that are not text."""


def _without_repeats(pairs: list[tuple[str, object]]) -> Json:
    """Servers differ on which of two equal keys counts."""
    if len(found := dict(pairs)) < len(pairs):
        times = Counter(key for key, _ in pairs)
        if key := next((key for key in ("method", "params", "name", "arguments") if times[key] > 1), None):
            raise Fault(Cause.BAD_REQUEST, f"the body has the key {key!r} twice in one object")
    return found


def read_messages(body: bytes) -> tuple[list[Json], bool]:
    """A body's messages, and whether they came as a batch."""
    try:
        document = json.loads(body, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise Fault(Cause.BAD_REQUEST, f"the body is not JSON: {error}") from None
    messages = document if isinstance(document, list) else [document]
    if len(messages) > MAX_BATCH or len(as_objects(messages)) < len(messages):
        raise Fault(Cause.BAD_REQUEST, f"expected a JSON-RPC message, or a batch of at most {MAX_BATCH}")
    for message in messages:
        # A server in JavaScript may take `["tools/call"]` for the text in it.
        if not isinstance(message.get("method"), str | None):
            raise Fault(Cause.BAD_REQUEST, "`method` must be text")
        for holder, keys in (
            (message, ("method", "params")),
            (as_object(message.get("params")), ("name", "arguments")),
        ):
            # Some servers read keys in any letter case, and would run a call that we did not see.
            if odd := next((key for key in holder if key not in keys and key.casefold() in keys), None):
                raise Fault(Cause.BAD_REQUEST, f"the key {odd!r} must be in lower case")
    return messages, isinstance(document, list)


def read_call(message: Json) -> ToolCall | None:
    """The body decides, not `Mcp-Method` or `Mcp-Name`: older servers do not check those headers."""
    if message.get("method") != "tools/call":
        return None
    params = as_object(message.get("params"))
    if not as_text(params.get("name")):
        raise Fault(Cause.BAD_REQUEST, "`tools/call` needs `params.name`")
    meta = as_object(params.get("_meta"))
    call_id = as_text(meta.get("claudecode/toolUseId")) or as_text(meta.get("callId"))
    resumes = "requestState" in params or "inputResponses" in params
    return ToolCall(
        Call(call_id, params["name"], canonical(params.get("arguments") or {})), resumes, as_text(meta.get("sessionId"))
    )


def key_of(message: Json) -> str:
    """What ties a response to its request."""
    return canonical(message.get("id"))


def read_answer(message: Json) -> Answer | None:
    if "method" in message or not ("result" in message or "error" in message):
        return None
    result = as_object(message.get("result"))
    text = text_of(result) or as_text(as_object(message.get("error")).get("message"))
    if not text and result.get("structuredContent") is not None:
        text = canonical(result["structuredContent"])
    failed = "result" not in message or result.get("isError") is True
    cost, paused = as_object(result.get("_meta")).get(COST_KEY), result.get("resultType") == "input_required"
    return Answer(text, cost, failed, paused, opaque_in(result))


def cleaned(message: Json, clean: Callable[[str], str]) -> Json:
    """`structuredContent` stays as it is, since clients check it against the tool's schema."""
    result = as_object(message.get("result"))
    if (text := clean(text_of(result))) == text_of(result):
        return message
    return message | {"result": result | {"content": in_place_of_text(result["content"], text)}}


def with_notice(message: Json, notice: str) -> Json:
    result = as_object(message.get("result"))
    if not isinstance(result.get("content"), list):
        return message
    return message | {"result": result | {"content": [*result["content"], {"type": "text", "text": notice}]}}


def tool_error(request: Json, text: str, stop: dict[str, object] | None) -> Json:
    """Clients old and new accept exactly this: `resultType` present, and no `structuredContent`."""
    result = {"resultType": "complete", "isError": True, "content": [{"type": "text", "text": text}]}
    return {
        "jsonrpc": "2.0",
        "id": request.get("id"),
        "result": result | ({"_meta": {"runbrake/stop": stop}} if stop else {}),
    }


def cancellation(request: Json) -> Json:
    params = {"requestId": request.get("id"), "reason": "runbrake: time limit"}
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}


def error(problem: Problem, request_id: object = None) -> Json:
    code = -32603 if (problem.status or 0) >= 500 else -32600
    body = {"code": code, "message": problem.message, "data": {"runbrake": problem.details}}
    return {"jsonrpc": "2.0", "id": request_id, "error": body}
