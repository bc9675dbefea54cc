"""Gemini `generateContent` and `streamGenerateContent`. A call needs no id, since results follow calls in order."""

from collections.abc import Collection, Sequence

import msgspec

from runbrake.core.faults import Cause, Fault
from runbrake.core.types import Call
from runbrake.formats import grouped
from runbrake.formats.base import CostParams, Format, Problem
from runbrake.formats.body import Body, read_cap, read_choices, split_checked
from runbrake.formats.content import in_place_of_text
from runbrake.formats.documents import (
    Json,
    Raw,
    as_object,
    as_objects,
    as_text,
    canonical,
    dumps,
    first_byte,
    join_object,
)
from runbrake.formats.endpoints import Endpoint, Kind
from runbrake.formats.gemini import replies
from runbrake.formats.gemini.replies import call_in
from runbrake.formats.gemini.stream import GeminiSplicer
from runbrake.formats.reply import Reply, earlier_output
from runbrake.formats.splicer import Splicer, StreamRules

_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "ABORTED",
    429: "RESOURCE_EXHAUSTED",
    499: "CANCELLED",
    500: "INTERNAL",
    504: "DEADLINE_EXCEEDED",
}

# The API takes each key in either spelling.
_CONFIG = ("generationConfig", "generation_config")
_CAP = ("maxOutputTokens", "max_output_tokens")
_FUNCTIONS = ("functionDeclarations", "function_declarations")
_COMPUTER = ("computerUse", "computer_use")
_CHOICES = ("candidateCount", "candidate_count")
_TOOL_CONFIG = ("toolConfig", "tool_config")
_CALLING = ("functionCallingConfig", "function_calling_config")
_STREAM_ARGUMENTS = ("streamFunctionCallArguments", "stream_function_call_arguments")
_CONTINUATION = ("continuationToken", "continuation_token")
_RESULT = ("functionResponse", "function_response")
_COUNTED_ON_VERTEX = ("contents", "tools", "systemInstruction", "system_instruction", *_CONFIG)


class _Head(msgspec.Struct):
    """The field of an entry in `contents` that says whose it is."""

    role: str | None = None


_GROUPER = grouped.Grouper("contents", _Head, lambda head: "assistant" if head.role == "model" else "user")


def _spelling(keys: tuple[str, str], holder: Collection[str]) -> str:
    """Return the spelling of a key that `holder` uses, or the usual one if it has neither."""
    camel_case, snake_case = keys
    return snake_case if snake_case in holder else camel_case


def _config(body: Body) -> Json:
    """Return the request's `generationConfig`, and refuse one whose cap a server could read in two ways."""
    key = _spelling(_CONFIG, body.fields)
    config = as_object(body.get(key))
    if config:
        split_checked(key, bytes(body.fields[key]))
    if all(spelling in config for spelling in _CAP):
        raise Fault(Cause.BAD_REQUEST, f"`{key}` has both `{_CAP[0]}` and `{_CAP[1]}`")
    return config


def _calling_config(body: Body) -> Json:
    tool_config = as_object(body.get(_spelling(_TOOL_CONFIG, body.fields)))
    return as_object(tool_config.get(_spelling(_CALLING, tool_config)))


def _streams_arguments(body: Body) -> bool:
    calling = _calling_config(body)
    return any(calling.get(key) for key in _STREAM_ARGUMENTS)


def _listed(value: object) -> list[Json]:
    """The API takes one object in place of a list of one."""
    return [value] if isinstance(value, dict) else as_objects(value)


def _parts(message: Json) -> list[Json]:
    return [part for content in grouped.items_of(message) for part in _listed(content.get("parts"))]


def _result_in(part: Json) -> Json:
    return as_object(part.get(_spelling(_RESULT, part)))


def _user(parts: list[Json]) -> Json:
    return grouped.message("user", [{"role": "user", "parts": parts}])


class Gemini(Format):
    endpoints = (
        Endpoint(":generatecontent", Kind.STEP),
        Endpoint(":streamgeneratecontent", Kind.STEP, streams=True),
    )
    upstream_kind = "gemini"
    question_path = "/v1beta/models/MODEL:generateContent"
    stream_alt = "sse"
    stop_status = 400
    history_key = "contents"
    call_id_key = ""

    # Requests

    def messages(self, body: Body) -> list[Raw]:
        given = body.fields.get("contents", b"null")
        # The API takes one entry in place of a list of one.
        if first_byte(given) == ord("{"):
            return _GROUPER.wrap([given])
        return _GROUPER.wrap(super().messages(body), body.memo)

    def join(self, messages: list[Raw]) -> bytes:
        return grouped.unwrap(messages)

    def thread(self, body: Body) -> str:
        return replies.continuation_id(body.get(_spelling(_CONTINUATION, body.fields)))

    def afresh(self, body: Body) -> dict[str, Raw]:
        return {key: b"null" for key in _CONTINUATION if key in body.fields}

    def cost_params(self, body: Body) -> CostParams:
        config = _config(body)
        key = _spelling(_CAP, config)
        choices = max(read_choices(spelling, config.get(spelling)) for spelling in _CHOICES)
        unseen = bool(body.get("cachedContent") or body.get("cached_content"))
        tier = replies.tier_named(body.get("serviceTier") or body.get("service_tier"))
        return CostParams(read_cap(key, config.get(key)) or None, choices=choices, tier=tier, unseen_input=unseen)

    def capped(self, body: Body, cap: int, preferred_key: str) -> dict[str, Raw]:
        config = _config(body)
        return {_spelling(_CONFIG, body.fields): dumps(config | {_spelling(_CAP, config): cap})}

    def count_request(self, body: Body, changes: dict[str, Raw], path: str) -> tuple[str, bytes] | None:
        counter = f"{path.rpartition(':')[0]}:countTokens"
        is_vertex = "/publishers/" in path or "/locations/" in path
        if is_vertex:
            return counter, body.only(_COUNTED_ON_VERTEX, changes)
        request = join_object(body.fields | changes | {"model": dumps(f"models/{body.model}")})
        return counter, join_object({"generateContentRequest": request})

    def unenforceable(self, body: Body) -> str | None:
        if self.cost_params(body).choices > 1 and body.get("tools"):
            return "`candidateCount` above 1 together with `tools`; ask for one candidate"
        if _streams_arguments(body):
            return "`streamFunctionCallArguments`; turn it off"
        return None

    def offered(self, body: Body) -> set[str] | None:
        tools = _listed(body.get("tools"))
        # Cached content may have tools of its own, and computer use does not list its functions.
        if self.cost_params(body).unseen_input or any(_spelling(_COMPUTER, tool) in tool for tool in tools):
            return None
        functions = [each for tool in tools for each in _listed(tool.get(_spelling(_FUNCTIONS, tool)))]
        return {as_text(function.get("name")) for function in functions}

    def forces_a_call(self, body: Body) -> bool:
        return _calling_config(body).get("mode") == "ANY"

    def without_tools(self, body: Body) -> dict[str, Raw]:
        if not self.offered(body):
            return {}
        key = _spelling(_TOOL_CONFIG, body.fields)
        # Its other keys stay, since hosted tools may need them.
        tool_config = as_object(body.get(key))
        return {key: dumps(tool_config | {_spelling(_CALLING, tool_config): {"mode": "NONE"}})}

    def question(self, model: str, instructions: str, text: str) -> Json:
        return {"systemInstruction": {"parts": [{"text": instructions}]}, "contents": self.user_message(text)["items"]}

    # Replies

    def checked_calls(self, document: Json) -> list[Json]:
        return replies.checked_calls(document)

    def read_reply(self, document: Json) -> Reply | None:
        if "candidates" not in document and "usageMetadata" not in document:
            return None
        counts = as_object(document.get("usageMetadata"))
        candidate = replies.first_candidate(document)
        return replies.make_reply(replies.parts_in(document), candidate, counts, document.get("modelVersion"))

    def rebuild_reply(self, document: Json, refused: Collection[int], earlier: Sequence[Reply]) -> Json:
        thoughts = [part for reply in earlier for part in _parts(reply.turn) if part.get("thought")]
        parts = thoughts + replies.CallFilter(refused).keep(replies.parts_in(document))
        if parts or refused:
            document = replies.with_parts(document, parts)
        return replies.with_output_added(document, earlier_output(earlier))

    def splicer(self, body: Body, rules: StreamRules) -> Splicer:
        return GeminiSplicer(rules)

    def error(self, problem: Problem, status: int) -> Json:
        if problem.status is None:
            general = "FAILED_PRECONDITION"
        elif problem.is_server_error:
            general = "UNAVAILABLE"
        else:
            general = "INVALID_ARGUMENT"
        error = {"code": status, "message": problem.message, "status": _STATUSES.get(status, general)}
        return {"error": error, "runbrake": problem.details}

    # Messages

    def text(self, holder: Json) -> str:
        if grouped.is_message(holder):
            return "".join(as_text(part.get("text")) for part in _parts(holder) if not part.get("thought"))
        response = as_object(_result_in(holder).get("response"))
        # A result must be an object, so clients wrap what a tool returned in an object with one key.
        if len(response) == 1:
            [(key, value)] = response.items()
            if isinstance(value, str):
                return value
            if key in ("output", "result"):
                return canonical(value)
        return canonical(response)

    def user_message(self, text: str) -> Json:
        return _user([{"text": text}])

    def calls_in(self, turn: Json) -> list[Json]:
        return [part for part in _parts(turn) if call_in(part)]

    def read_call(self, call: Json) -> Call:
        inner = call_in(call)
        return Call(as_text(inner.get("id")), as_text(inner.get("name")), canonical(inner.get("args") or {}))

    def with_calls(self, turn: Json, calls: list[Json]) -> Json:
        """Replace only what is inside each part, so that a signature stays on the part that the model put it on."""
        inner = map(call_in, calls)
        parts = [part | {"functionCall": next(inner)} if call_in(part) else part for part in _parts(turn)]
        return replies.model_turn(parts)

    def results_in(self, message: Json) -> list[Json]:
        return [part for part in _parts(message) if _result_in(part)]

    def result_id(self, result: Json) -> str:
        return as_text(_result_in(result).get("id"))

    def observation(self, call: Json, text: str) -> Json:
        named = {key: value for key, value in call_in(call).items() if key in ("id", "name")}
        return {"functionResponse": named | {"response": {"error": text}}}

    def with_results(self, messages: list[Json], results: list[Json]) -> list[Json]:
        others = [part for message in messages for part in _parts(message) if not _result_in(part)]
        return [_user(results + others)]

    def with_text(self, holder: Json, text: str) -> Json:
        if grouped.is_message(holder):
            parts = [*_parts(holder), {"text": text}]
            return replies.model_turn(parts) if holder["role"] == "assistant" else _user(parts)
        result = _result_in(holder)
        response = as_object(result.get("response")) | {"runbrake": text}
        return holder | {_spelling(_RESULT, holder): result | {"response": response}}

    def with_other_text(self, holder: Json, text: str) -> Json:
        if grouped.is_message(holder):
            return _user(as_objects(in_place_of_text(_parts(holder), text)))
        result = _result_in(holder)
        keys = list(as_object(result.get("response")))
        key = keys[0] if len(keys) == 1 else "output"
        return holder | {_spelling(_RESULT, holder): result | {"response": {key: text}}}

    def is_error(self, result: Json) -> bool:
        return bool(as_object(_result_in(result).get("response")).get("error"))

    def is_blank(self, turn: Json) -> bool:
        return not _parts(turn)

    def has_thinking(self, turn: Json) -> bool:
        return any(part.get("thought") for part in _parts(turn))

    def without_thinking(self, turn: Json) -> Json:
        if not self.has_thinking(turn):
            return turn
        return replies.model_turn([part for part in _parts(turn) if not part.get("thought")])


GEMINI = Gemini()
