"""Anthropic Messages."""

from collections.abc import Collection, Sequence
from types import MappingProxyType
from typing import ClassVar

from runbrake.core.types import Call, digest
from runbrake.formats import caching, fallbacks, thinking
from runbrake.formats.added_input import TOOL_PROMPT_TOKENS
from runbrake.formats.anthropic import hand_overs, links, replies
from runbrake.formats.anthropic.replies import is_call
from runbrake.formats.anthropic.stream import AnthropicSplicer
from runbrake.formats.base import CostParams, Format, Problem
from runbrake.formats.body import Body
from runbrake.formats.content import parts_of
from runbrake.formats.documents import Json, Raw, as_object, as_objects, as_text, canonical, dumps
from runbrake.formats.endpoints import Endpoint, Kind
from runbrake.formats.reply import Reply, earlier_output, tier_in, with_more_output
from runbrake.formats.splicer import Splicer, StreamRules

OWN_CAP = 4096
"""The cap of runbrake's own requests. The format needs one, and every model allows this much."""
# The route that counts tokens refuses any other field.
COUNTED = (
    "model",
    "messages",
    "system",
    "tools",
    "tool_choice",
    "thinking",
    "output_config",
    "context_management",
    "mcp_servers",
)
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}


def _added_tools(body: Body) -> list[Json]:
    """Return the tools that the history puts on offer: in a system message, or in the compaction of one."""
    if not body.holds(b'"tool_addition"'):
        return []
    blocks = [block for message in as_objects(body.get("messages")) for block in parts_of(message)]
    blocks += [change for block in blocks for change in as_objects(block.get("tool_changes"))]
    added = [as_object(block.get("tool")) for block in blocks if block.get("type") == "tool_addition"]
    # Any other kind of addition refers to a tool that is defined elsewhere.
    return [as_object(tool["definition"]) for tool in added if tool.get("definition")]


def _is_thinking(block: Json) -> bool:
    return block.get("type") in ("thinking", "redacted_thinking")


class Anthropic(Format):
    endpoints: ClassVar[tuple[Endpoint, ...]] = (
        Endpoint("/v1/messages", Kind.STEP),
        Endpoint("/messages", Kind.STEP, own_upstream_only=True),
        Endpoint("/messages/count_tokens", Kind.TOKEN_COUNT),
    )
    resource = "/v1/messages/"
    upstream_kind = "anthropic"
    needs_cache_marks = True
    question_path = "/v1/messages"
    question_headers = MappingProxyType({"anthropic-version": "2023-06-01"})
    stop_status = 402  # Claude Code answers a 400 by trying other models.
    system_precedes_turns = True

    # Requests

    def parent(self, body: Body) -> str:
        return links.parent(body)

    def with_parent(self, reply_id: str) -> dict[str, Raw]:
        return links.with_parent(reply_id)

    def going_on(self, body: Body, reply_links: dict[str, str], answers: list[Json]) -> dict[str, Raw]:
        return links.going_on(body, reply_links, answers)

    def afresh(self, body: Body) -> dict[str, Raw]:
        return links.afresh(body)

    def cost_params(self, body: Body) -> CostParams:
        return CostParams(
            body.cap("max_tokens"),
            least_output=thinking.least_output(body),
            tier=tier_in(body.get),
            cache_seconds=caching.seconds_marked(body, b"cache_control"),
            overhead=TOOL_PROMPT_TOKENS if "tools" in body.fields else 0,
            fallbacks=fallbacks.named_in(body),
        )

    def capped(self, body: Body, cap: int, preferred_key: str) -> dict[str, Raw]:
        return {"max_tokens": dumps(cap), **thinking.fitted_below(body, cap)}

    def count_request(self, body: Body, changes: dict[str, Raw], path: str) -> tuple[str, bytes] | None:
        # The counter takes no thread, so it would miss all but the new messages.
        if self.parent(body):
            return None
        return f"{path}/count_tokens", body.only(COUNTED, changes)

    def offered(self, body: Body) -> set[str] | None:
        # Only the request that creates a thread has its tools.
        if self.parent(body):
            return None
        tools = as_objects(body.get("tools")) + _added_tools(body)
        names = {as_text(tool.get("name")) for tool in tools if tool.get("type") != "mcp_toolset"}
        # A built-in set of tools has no name, and does not list its members.
        if "" in names:
            return None
        return names

    def without_tools(self, body: Body) -> dict[str, Raw]:
        if not body.get("tools") and self.offered(body) == set():
            return {}
        return {"tool_choice": b'{"type":"none"}'}

    def question(self, model: str, instructions: str, text: str) -> Json:
        return {"model": model, "max_tokens": OWN_CAP, "system": instructions, "messages": [self.user_message(text)]}

    def as_history(self, body: Body, turn: Json) -> Json:
        return turn | {"content": hand_overs.sendable(parts_of(turn))}

    # Replies

    def checked_calls(self, document: Json) -> list[Json]:
        return replies.checked_calls(document)

    def read_reply(self, document: Json) -> Reply | None:
        if not isinstance(document.get("content"), list):
            return None
        return replies.make_reply(document)

    def read_reply_to(self, body: Body, document: Json) -> Reply | None:
        reply = self.read_reply(document)
        return reply and links.linked(reply, document, links.has_thread(body))

    def rebuild_reply(self, document: Json, refused: Collection[int], earlier: Sequence[Reply]) -> Json:
        thoughts = [block for reply in earlier for block in parts_of(reply.turn) if _is_thinking(block)]
        content = thoughts + self.without_calls(parts_of(document), is_call, refused)
        if refused and not any(map(is_call, content)):
            document = document | {"stop_reason": "end_turn"}
        return with_more_output(document | {"content": content}, "usage", ("output_tokens",), earlier_output(earlier))

    def splicer(self, body: Body, rules: StreamRules) -> Splicer:
        return AnthropicSplicer(rules, links.has_thread(body))

    def error(self, problem: Problem, status: int) -> Json:
        general = "api_error" if problem.is_server_error else "invalid_request_error"
        kind = _ERROR_TYPES.get(status, general)
        return {"type": "error", "error": {"type": kind, "message": problem.message}, "runbrake": problem.details}

    # Messages

    def calls_in(self, turn: Json) -> list[Json]:
        return [block for block in parts_of(turn) if is_call(block)]

    def read_call(self, call: Json) -> Call:
        return Call(as_text(call.get("id")), as_text(call.get("name")), canonical(call.get("input") or {}))

    def with_calls(self, turn: Json, calls: list[Json]) -> Json:
        replacements = iter(calls)
        return turn | {"content": [next(replacements) if is_call(block) else block for block in parts_of(turn)]}

    def results_in(self, message: Json) -> list[Json]:
        return [block for block in parts_of(message) if block.get("type") == "tool_result"]

    def result_id(self, result: Json) -> str:
        return as_text(result.get("tool_use_id"))

    def is_error(self, result: Json) -> bool:
        return super().is_error(result) or result.get("status") == "failed"

    def observation(self, call: Json, text: str) -> Json:
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": text, "is_error": True}
        if call.get("toolset_name"):
            result["toolset_name"] = call["toolset_name"]
        return result

    def with_results(self, messages: list[Json], results: list[Json]) -> list[Json]:
        others = [block for message in messages for block in parts_of(message) if block.get("type") != "tool_result"]
        first = messages[0] if messages else {"role": "user"}
        # The provider wants all of a turn's results in one message, and before anything else in it.
        return [first | {"content": results + others}]

    def with_text(self, holder: Json, text: str) -> Json:
        # The text gets a block of its own: clients flip content between a string and a list, and both must edit alike.
        return holder | {"content": [*parts_of(holder), {"type": "text", "text": text}]}

    def has_thinking(self, turn: Json) -> bool:
        return any(map(_is_thinking, parts_of(turn)))

    def without_thinking(self, turn: Json) -> Json:
        if not self.has_thinking(turn):
            return turn
        return turn | {"content": [block for block in parts_of(turn) if not _is_thinking(block)]}

    def item_ids(self, message: Json) -> list[str]:
        """A compaction has no id, but its summary serves as one: it may be all that is left of the history."""
        summaries = [as_text(block.get("content")) for block in parts_of(message) if block.get("type") == "compaction"]
        return [digest(summary) for summary in summaries if summary]

    def keep_cache_mark(self, visible: Json, restored: Json) -> Json:
        marked = [block for block in parts_of(visible) if block.get("cache_control") and not is_call(block)]
        *blocks, last = parts_of(restored) or [{}]
        # The provider refuses a mark on thinking.
        if not marked or not last or _is_thinking(last):
            return restored
        mark = {"cache_control": marked[-1]["cache_control"]}
        return restored | {"content": [*blocks, mark | last]}


ANTHROPIC = Anthropic()
