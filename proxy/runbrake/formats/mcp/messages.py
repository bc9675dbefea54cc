"""MCP over Streamable HTTP: JSON-RPC messages, alone or in a batch."""

import json
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from runbrake.core.faults import Cause, Fault
from runbrake.core.types import Call, digest
from runbrake.formats import bulk
from runbrake.formats.base import Problem
from runbrake.formats.content import in_place_of_text, opaque_in, text_of
from runbrake.formats.documents import Json, as_object, as_objects, as_text, canonical, loads

COST_KEY = "runbrake/cost"
"""A server reports what a call cost under this key of its result's `_meta`."""
MAX_BATCH = 100

# These keys decide whether a message is a call, and of what.
_MESSAGE_KEYS = ("method", "params")
_PARAMS_KEYS = ("name", "arguments")

_INVALID_REQUEST = -32600
_CANCELLED = "notifications/cancelled"
_INTERNAL_ERROR = -32603


class ToolCall(NamedTuple):
    call: Call
    resumes: bool
    """The request says that it answers an `input_required` result."""
    session: str
    """Codex names its run here."""


class Answer(NamedTuple):
    """A server's response to a call."""

    text: str
    cost: object
    """The cost that the server reported, not yet checked."""
    failed: bool
    paused: bool
    """The server needs more input, and the client will call again with it."""
    media: str
    """A digest of the parts that are not text."""
    denies_error: bool


def _without_repeats(pairs: list[tuple[str, object]]) -> Json:
    """Build an object, unless it repeats a key that matters: servers differ on which of the two counts."""
    found = dict(pairs)
    if len(found) < len(pairs):
        times = Counter(key for key, _ in pairs)
        for key in (*_MESSAGE_KEYS, *_PARAMS_KEYS):
            if times[key] > 1:
                raise Fault(Cause.BAD_REQUEST, f"the body has the key {key!r} twice in one object")
    return found


def _check_spelling(holder: Json, keys: tuple[str, ...]) -> None:
    """Refuse a key in another letter case. Some servers would read it, and run a call that we did not see."""
    for key in holder:
        if key not in keys and key.casefold() in keys:
            raise Fault(Cause.BAD_REQUEST, f"the key {key!r} must be in lower case")


def read_messages(body: bytes, is_large: bool = False) -> tuple[list[Json], bool]:
    """Return a body's messages, and whether they came as a batch. Those of a large body are skimmed."""
    try:
        if is_large:
            document = bulk.skim(body, _without_repeats)
        else:
            document = json.loads(body, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise Fault(Cause.BAD_REQUEST, f"the body is not JSON: {error}") from None
    messages = document if isinstance(document, list) else [document]
    if len(messages) > MAX_BATCH or len(as_objects(messages)) < len(messages):
        raise Fault(Cause.BAD_REQUEST, f"expected a JSON-RPC message, or a batch of at most {MAX_BATCH}")
    for message in messages:
        if is_large and _hides_what_it_is(message):
            raise Fault(Cause.TOO_LARGE, "the message is too large outside its `arguments`, or its batch is too large")
        # A server in JavaScript may take `["tools/call"]` for the text in it.
        if not isinstance(message.get("method"), str | None):
            raise Fault(Cause.BAD_REQUEST, "`method` must be text")
        _check_spelling(message, _MESSAGE_KEYS)
        _check_spelling(as_object(message.get("params")), _PARAMS_KEYS)
    return messages, isinstance(document, list)


def _hides_what_it_is(message: Json) -> bool:
    params = message.get("params")
    if isinstance(params, bulk.Bulk):
        return True
    named = [as_object(params).get(key) for key in ("name", "requestId")]
    return bulk.is_in([message.get("id"), message.get("method"), *named])


def arguments_of(message: Json) -> object:
    return as_object(message.get("params")).get("arguments") or {}


def envelope(message: Json) -> Json:
    """Return what is needed of a message once it has been read. Its parsed arguments would take much memory."""
    request_id = as_object(message.get("params")).get("requestId")
    return {"id": message.get("id"), "method": message.get("method"), "params": {"requestId": request_id}}


def read_call(message: Json, is_large: bool = False) -> ToolCall | None:
    """Read a `tools/call`, and return None for any other message.

    The body decides, not `Mcp-Method` or `Mcp-Name`, since older servers do not check those headers.
    """
    if message.get("method") != "tools/call":
        return None
    params = as_object(message.get("params"))
    if not as_text(params.get("name")):
        raise Fault(Cause.BAD_REQUEST, "`tools/call` needs `params.name`")
    meta = as_object(params.get("_meta"))
    # Claude Code and Codex each pass on the id that the model gave the call.
    call_id = as_text(meta.get("claudecode/toolUseId")) or as_text(meta.get("callId"))
    resumes = "requestState" in params or "inputResponses" in params
    arguments = arguments_of(message)
    if is_large:
        arguments = bulk.summarised(arguments)
    call = Call(call_id, params["name"], canonical(arguments))
    return ToolCall(call, resumes, as_text(meta.get("sessionId")))


def key_of(message: Json) -> str:
    """Return the message's id as text, which ties a response to its request."""
    return canonical(message.get("id"))


def read_answer(message: Json, is_large: bool = False) -> Answer | None:
    """Read a response, and return None for a request or a notification."""
    if not is_an_answer(message):
        return None
    result = as_object(message.get("result"))
    unread = ""
    if is_large and bulk.is_in(message):
        # What was not parsed is told apart by its digest, as an image is, and none of it is quoted.
        unread = digest(canonical(bulk.summarised([message.get("result"), message.get("error")])))
        result = {key: part for key, part in result.items() if not bulk.is_in(part)}
    text = text_of(result) or as_text(as_object(message.get("error")).get("message"))
    if not text and result.get("structuredContent") is not None:
        text = canonical(result["structuredContent"])
    failed = "result" not in message or result.get("isError") is True
    cost = as_object(result.get("_meta")).get(COST_KEY)
    paused = result.get("resultType") == "input_required"
    media = opaque_in(result) + unread
    return Answer(text, cost, failed, paused, media, denies_error=result.get("isError") is False)


def is_an_answer(message: Json) -> bool:
    return "method" not in message and ("result" in message or "error" in message)


def _parsed(skimmed_content: object) -> object:
    if not isinstance(skimmed_content, bulk.Bulk):
        return bulk.with_texts(skimmed_content)
    encoded = skimmed_content
    if bulk.has_many_values(encoded):
        # So many parts are taken for one text, which a bound on its size can then cut.
        return [{"type": "text", "text": str(encoded, "utf-8", "replace")}]
    return loads(encoded)


def cleaned(message: Json, clean: Callable[[str], str]) -> Json:
    """Clean a result's text. `structuredContent` stays as it is, since clients check it against the tool's schema."""
    result = as_object(message.get("result"))
    if bulk.is_in(result.get("content")):
        result = result | {"content": _parsed(result["content"])}
    original = text_of(result)
    text = clean(original)
    if text == original:
        return message
    return message | {"result": result | {"content": in_place_of_text(result["content"], text)}}


def with_notice(message: Json, notice: str) -> Json:
    """Add a notice for the model to the end of a result."""
    result = as_object(message.get("result"))
    if not isinstance(result.get("content"), list):
        return message
    return message | {"result": result | {"content": [*result["content"], {"type": "text", "text": notice}]}}


def tool_error(request: Json, text: str, stop: dict[str, object] | None) -> Json:
    """Build the result of a refused call. Old and new clients accept it with `resultType` and no structured content."""
    result: Json = {"resultType": "complete", "isError": True, "content": [{"type": "text", "text": text}]}
    if stop:
        result["_meta"] = {"runbrake/stop": stop}
    return {"jsonrpc": "2.0", "id": request.get("id"), "result": result}


def cancelled_key(message: Json) -> str | None:
    """Return the key of the request that a client's notification cancels, if it is such a notification."""
    if message.get("method") != _CANCELLED:
        return None
    return canonical(as_object(message.get("params")).get("requestId"))


def cancellation(request: Json) -> Json:
    """Build the notification that tells a server to give up on a call."""
    params = {"requestId": request.get("id"), "reason": "runbrake: time limit"}
    return {"jsonrpc": "2.0", "method": _CANCELLED, "params": params}


def error(problem: Problem, request_id: object = None) -> Json:
    """Build a JSON-RPC error from an error of runbrake's own."""
    code = _INTERNAL_ERROR if problem.is_server_error else _INVALID_REQUEST
    body = {"code": code, "message": problem.message, "data": {"runbrake": problem.details}}
    return {"jsonrpc": "2.0", "id": request_id, "error": body}
