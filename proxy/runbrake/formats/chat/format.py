"""OpenAI Chat Completions, which most gateways and local servers also speak."""

import re
from collections.abc import Collection, Sequence

from runbrake.core.types import Call
from runbrake.formats import caching, fallbacks, function_calls, thinking
from runbrake.formats.added_input import TOOL_PROMPT_TOKENS
from runbrake.formats.base import CostParams, Format, Problem
from runbrake.formats.body import Body, read_choices
from runbrake.formats.chat import replies
from runbrake.formats.chat.replies import first_choice, target_of
from runbrake.formats.chat.stream import ChatSplicer
from runbrake.formats.content import parts_of
from runbrake.formats.documents import (
    Json,
    Raw,
    as_object,
    as_objects,
    as_text,
    canonical,
    dumps,
    loads_object,
)
from runbrake.formats.endpoints import Endpoint, Kind
from runbrake.formats.reply import Reply, earlier_output, tier_in
from runbrake.formats.splicer import Splicer, StreamRules

_CAPS = ("max_completion_tokens", "max_tokens")
# Servers put a model's thinking under any of these fields of its message.
_THINKING = ("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks")
# Some servers put these in a reply's message or in its deltas, and refuse them in a request. Any other unknown field
# goes back, since that is where gateways keep signatures.
_NOT_IN_A_REQUEST = ("channel", "executed_tools", "index", "token_id", "logprobs", "finish_reason")
_MISTRAL = re.compile(r"mi[sx]tral|(?:mini|magi|dev|code)stral|pixtral|voxtral", re.IGNORECASE)
_TOOLS_KEY = re.compile(b'"tools"')
_ACKNOWLEDGEMENT = b'{"role":"assistant","content":"OK"}'


def _stream_options(body: Body) -> Json:
    return as_object(body.get("stream_options"))


def _tool_prompt_tokens(body: Body) -> int:
    """These families are known to get a long prompt with their tools, and this format has no token count to tell."""
    model = body.model.lower()
    if "tools" in body.fields and ("claude" in model or "llama" in model):
        return TOOL_PROMPT_TOKENS
    return 0


def _sendable(call: Json) -> Json:
    """Fill in what a reply may leave out of a call, and a request may not."""
    # Mistral's replies have no type, and a stream has no arguments for a function that takes none.
    call = call | {"type": call.get("type") or "function"}
    function = as_object(call.get("function"))
    if function and function.get("arguments") in (None, ""):
        call["function"] = function | {"arguments": "{}"}
    return call


class Chat(Format):
    endpoints = (Endpoint("/chat/completions", Kind.STEP),)
    upstream_kind = "openai"
    question_path = "/v1/chat/completions"
    stop_status = 400  # Codex retries 402, 403 and 422.

    # Requests

    def mended(self, body: Body, messages: list[Raw]) -> list[Raw]:
        """Mistral's models take no user's message, such as a request to wrap up, straight after a result."""
        if not _MISTRAL.search(body.model):
            return messages
        mended: list[Raw] = []
        previous = None
        for raw in messages:
            role = as_object(loads_object(raw)).get("role")
            if (previous, role) == ("tool", "user"):
                mended.append(_ACKNOWLEDGEMENT)
            mended.append(raw)
            previous = role
        return mended

    def standing_edits(self, body: Body) -> dict[str, Raw]:
        """Ask for a stream's usage, without which its cost could only be estimated."""
        if not body.stream or _stream_options(body).get("include_usage") is True:
            return {}
        return {"stream_options": dumps(_stream_options(body) | {"include_usage": True})}

    def cost_params(self, body: Body) -> CostParams:
        # Servers differ on which of two caps counts, so the higher one is the bound.
        cap = max(filter(None, map(body.cap, _CAPS)), default=None)
        return CostParams(
            cap,
            least_output=thinking.least_output(body),
            choices=read_choices("n", body.get("n")),
            tier=tier_in(body.get),
            cache_seconds=caching.seconds_in(body),
            searches=0 if body.get("web_search_options") is None else 1,
            overhead=_tool_prompt_tokens(body),
            fallbacks=fallbacks.named_in(body),
        )

    def capped(self, body: Body, cap: int, preferred_key: str) -> dict[str, Raw]:
        keys = [key for key in _CAPS if body.get(key) is not None] or [preferred_key]
        # Of two caps, one may be lower already, and that one is not raised.
        caps: dict[str, Raw] = {key: dumps(min(cap, body.cap(key) or cap)) for key in keys}
        return caps | thinking.fitted_below(body, cap)

    def unenforceable(self, body: Body) -> str | None:
        if body.get("functions"):
            return "the deprecated `functions` field; send `tools`"
        if read_choices("n", body.get("n")) > 1 and body.get("tools"):
            return "`n` above 1 together with `tools`; ask for one choice"
        return None

    def offered(self, body: Body) -> set[str] | None:
        tools = as_objects(body.get("tools"))
        # Kimi takes more tools in system messages.
        if _TOOLS_KEY.search(body.fields.get("messages", b"")):
            tools += [tool for message in as_objects(body.get("messages")) for tool in as_objects(message.get("tools"))]
        return {as_text(target_of(tool).get("name")) for tool in tools} - {""}

    def question(self, model: str, instructions: str, text: str) -> Json:
        return {"model": model, "messages": [{"role": "system", "content": instructions}, self.user_message(text)]}

    def as_history(self, body: Body, turn: Json) -> Json:
        kept = {key: value for key, value in turn.items() if key not in _NOT_IN_A_REQUEST}
        return self.with_calls(kept, [_sendable(call) for call in self.calls_in(turn)])

    # Replies

    def checked_calls(self, document: Json) -> list[Json]:
        return replies.checked_calls(document, "message")

    def read_reply(self, document: Json) -> Reply | None:
        if not isinstance(document.get("choices"), list):
            return None
        choice = first_choice(document)
        return replies.make_reply(as_object(choice.get("message")), choice.get("finish_reason"), document)

    def rebuild_reply(self, document: Json, refused: Collection[int], earlier: Sequence[Reply]) -> Json:
        choice = first_choice(document)
        message = as_object(choice.get("message"))
        if refused:
            message["tool_calls"] = [call for at, call in enumerate(self.calls_in(message)) if at not in refused]
            if not message["tool_calls"]:
                del message["tool_calls"]
                choice["finish_reason"] = "stop"
        # Each field holds one value, so the latest thinking wins.
        for reply in reversed(earlier):
            message |= {key: reply.turn[key] for key in _THINKING if key in reply.turn and not message.get(key)}
        return replies.with_output_added(document, earlier_output(earlier))

    def splicer(self, body: Body, rules: StreamRules) -> Splicer:
        return ChatSplicer(rules, wants_usage=bool(_stream_options(body).get("include_usage")))

    def error(self, problem: Problem, status: int) -> Json:
        if problem.status is None:
            kind = "budget_exceeded"
        elif problem.is_server_error:
            kind = "server_error"
        else:
            kind = "invalid_request_error"
        error = {"message": problem.message, "type": kind, "code": problem.code, "param": None}
        return {"error": error, "runbrake": problem.details}

    # Messages

    def calls_in(self, turn: Json) -> list[Json]:
        return as_objects(turn.get("tool_calls"))

    def read_call(self, call: Json) -> Call:
        return function_calls.read(call.get("id"), target_of(call))

    def with_calls(self, turn: Json, calls: list[Json]) -> Json:
        if not calls:
            return turn
        return turn | {"tool_calls": calls}

    def results_in(self, message: Json) -> list[Json]:
        return [message] if message.get("role") == "tool" else []

    def result_id(self, result: Json) -> str:
        return as_text(result.get("tool_call_id"))

    def observation(self, call: Json, text: str) -> Json:
        return {"role": "tool", "tool_call_id": call["id"], "content": text}

    def with_results(self, messages: list[Json], results: list[Json]) -> list[Json]:
        return results

    def with_text(self, holder: Json, text: str) -> Json:
        content = holder.get("content")
        if isinstance(content, list):
            return holder | {"content": [*parts_of(holder), {"type": "text", "text": f"\n\n{text}"}]}
        if not isinstance(content, str):
            content = canonical(content)
        return holder | {"content": f"{content}\n\n{text}"}

    def has_thinking(self, turn: Json) -> bool:
        return any(turn.get(key) for key in _THINKING)

    def without_thinking(self, turn: Json) -> Json:
        return {key: value for key, value in turn.items() if key not in _THINKING}

    def without_thinking_as(self, agents_turn: Json, turn: Json) -> Json:
        """An agent may send an empty field in place of its thinking, since DeepSeek refuses a turn with none."""
        emptied = {key: "" for key in _THINKING if key in turn and agents_turn.get(key) == ""}
        return self.without_thinking(turn) | emptied


CHAT = Chat()
