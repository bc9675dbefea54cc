"""LiteLLM's `StandardLoggingPayload`: one document for each model call, with the calls of all runs mixed."""

from collections.abc import Iterator
from decimal import Decimal

from runbrake.core.types import Usage, digest
from runbrake.formats.anthropic.replies import make_reply
from runbrake.formats.chat.format import CHAT
from runbrake.formats.chat.replies import first_choice, read_usage
from runbrake.formats.documents import Json, as_object, as_objects, as_text, dumps
from runbrake.formats.responses.format import RESPONSES
from runbrake.offline.logs import fields, messages
from runbrake.offline.logs.calls import LoggedCall, usd
from runbrake.offline.logs.linking import Linker, Request
from runbrake.offline.logs.reader import Reader, Remark, Run

CALL_TYPES = (
    *("completion", "acompletion", "text_completion", "atext_completion", "responses", "aresponses"),
    *("anthropic_messages", "aanthropic_messages", "generate_content", "agenerate_content"),
    *("generate_content_stream", "agenerate_content_stream"),
)
"""The kinds of call in which a model writes a reply."""
REDACTED = "redacted-by-litellm"
_UNFINISHED = ("length", "tool_calls")


class LiteLlm(Reader):
    def __init__(self) -> None:
        self._linker = Linker()
        self._count = 0

    @staticmethod
    def recognises(document: Json) -> bool:
        payload = _payload_in(document)
        # The rows of its table of spend have `spend`, and keep the request somewhere else.
        if "call_type" not in payload or "spend" in payload:
            return False
        return "startTime" in payload or "response" in payload or payload["call_type"] in CALL_TYPES

    def add(self, document: Json, file: str) -> None:
        payload = _with_structures(_payload_in(document))
        response = as_object(payload.get("response"))
        is_a_reply = payload["call_type"] in CALL_TYPES or "choices" in response
        if payload.get("status") == "failure" or not is_a_reply:
            return

        self._count += 1
        name = fields.name(payload.get("session_id") or payload.get("trace_id"))
        request = Request(_call_in(payload, response), name or f"{fields.name(file)}#{self._count}")
        parameters = as_object(payload.get("model_parameters"))
        history = _history_in(payload.get("messages"), parameters)
        if history:
            request.read(history, parameters.get("tools"))
        elif request.call.reply:
            request.call.reply = _without_content(request.call.reply)
        request.note_reply_ids(as_text(response.get("id")), as_text(parameters.get("previous_response_id")))
        identity = ""
        if payload.get("id") and request.call.at:
            identity = digest(dumps([payload["id"], payload["startTime"], request.keys]))
        self._linker.add(request, identity)

    def runs(self) -> Iterator[Run | Remark]:
        strays = 0
        for run, is_stray in self._linker.runs():
            if is_stray:
                strays += 1
            else:
                yield run
        if strays:
            yield Remark(
                f"left out {strays:,} of LiteLLM's calls: they have no messages and share no `trace_id`, so their runs "
                "are unknown. Log the messages, or have each run send a `litellm_session_id`"
            )


def _payload_in(document: Json) -> Json:
    """A callback is given the payload under this key, and some write all that they are given."""
    return as_object(document.get("standard_logging_object")) or document


def _with_structures(payload: Json) -> Json:
    """A table's export has JSON text in place of each structure. Other text is a prompt or a reply as it stands."""
    history = fields.parsed(payload.get("messages"))
    if any("role" in message for message in as_objects(history)):
        payload = payload | {"messages": history}
    response = fields.parsed(payload.get("response"))
    if "choices" in as_object(response):
        payload = payload | {"response": response}
    return payload


def _call_in(payload: Json, response: Json) -> LoggedCall:
    cost = usd(payload.get("response_cost"))
    if cost is None and payload.get("cache_hit") is True:
        cost = Decimal(0)
    return LoggedCall(
        reply=_reply_in(payload.get("response")),
        usage=_usage_in(payload, response),
        model=fields.name(payload.get("model")),
        at=fields.seconds(payload.get("startTime")),
        ended=fields.seconds(payload.get("endTime")),
        usd=cost,
        may_be_final=first_choice(response).get("finish_reason") not in _UNFINISHED,
    )


def _usage_in(payload: Json, response: Json) -> Usage | None:
    """The payload's own counts include the cache for every provider, but only a usage object has the details."""
    details = as_object(as_object(payload.get("metadata")).get("usage_object")) or as_object(response.get("usage"))
    if "prompt_tokens" not in details:
        wire_reply = RESPONSES.read_reply(response) or make_reply(response)
        if wire_reply.usage and wire_reply.usage.tokens:
            return wire_reply.usage
    counts = {key: payload[key] for key in ("prompt_tokens", "completion_tokens", "total_tokens") if payload.get(key)}
    usage = read_usage({"usage": fields.counts(details | counts)})
    return usage if usage and usage.tokens else None


def _reply_in(response: object) -> Json | None:
    if isinstance(response, str):
        return messages.turn(response)
    document = as_object(response)
    choice = first_choice(document)
    if choice:
        entries = [{"content": choice.get("text")} | as_object(choice.get("message")) | {"role": "assistant"}]
    elif "content" in document:
        entries = [document | {"role": "assistant"}]
    else:
        entries = as_objects(document.get("output"))
    turns = list(filter(messages.is_turn, messages.as_chat(entries)))
    return messages.as_one_turn(turns) if turns else None


def _history_in(logged: object, parameters: Json) -> list[Json]:
    """Return the request's messages, or none if they were not logged in a form that is known."""
    if isinstance(logged, str):
        logged = [{"role": "user", "content": logged}]
    history = messages.as_chat(as_objects(logged))
    if not history or any(message["content"] == REDACTED for message in history):
        return []
    if parameters.get("instructions"):
        history.insert(0, messages.spoken("system", parameters["instructions"]))
    return history


def _without_content(reply: Json) -> Json | None:
    """Keep only the names of a reply's calls. Redaction gives all texts and arguments one value, as in a loop."""
    if REDACTED.encode() not in dumps(reply):
        return reply
    calls = [messages.call(call.id, call.name, None) for call in CHAT.calls(reply)]
    return messages.turn("", calls) if calls else None
