"""Anthropic Messages."""

from collections.abc import Collection, Sequence

from runbrake.core.types import Call
from runbrake.formats.anthropic import replies
from runbrake.formats.anthropic.replies import is_call
from runbrake.formats.anthropic.stream import AnthropicSplicer
from runbrake.formats.base import CostParams, Format, Problem
from runbrake.formats.body import Body
from runbrake.formats.content import parts_of
from runbrake.formats.documents import Json, Raw, as_count, as_object, as_objects, as_text, canonical, dumps
from runbrake.formats.reply import Reply, earlier_output, tier_in, with_more_output
from runbrake.formats.splicer import Splicer, StreamRules

LEAST_THINKING = 1024
OWN_CAP = 4096
"""The format needs a cap, and every model allows this one."""
TOOL_PROMPT_TOKENS = 600
"""The system prompt that the provider adds to a request with tools."""
_COUNTED = (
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
_ERROR_TYPES = {None: "billing_error", 404: "not_found_error", 413: "request_too_large", 504: "timeout_error"}


def _thinking_budget(body: Body) -> int:
    return as_count(as_object(body.get("thinking")).get("budget_tokens"))


def _is_thinking(block: Json) -> bool:
    return block.get("type") in ("thinking", "redacted_thinking")


class Anthropic(Format):
    stop_status = 402  # Claude Code answers a 400 by trying other models

    def cost_params(self, body: Body) -> CostParams:
        hour = b"cache_control" in body.data and b'"1h"' in body.data
        cost_params = CostParams(
            body.cap("max_tokens"),
            tier=tier_in(body.get),
            cache_seconds=3600 if hour else 300 * (b"cache_control" in body.data),
            overhead=TOOL_PROMPT_TOKENS if "tools" in body.fields else 0,
        )
        return cost_params._replace(least_output=LEAST_THINKING + 1) if _thinking_budget(body) else cost_params

    def capped(self, body: Body, cap: int, preferred_key: str) -> dict[str, Raw]:
        changes: dict[str, Raw] = {"max_tokens": dumps(cap)}
        if _thinking_budget(body) >= cap:  # the provider wants it below the cap
            lowered = as_object(body.get("thinking")) | {"budget_tokens": max(LEAST_THINKING, cap // 2)}
            changes["thinking"] = dumps(lowered if cap > LEAST_THINKING else {"type": "disabled"})
        return changes

    def count_request(self, body: Body, changes: dict[str, Raw], path: str) -> tuple[str, bytes] | None:
        return f"{path}/count_tokens", body.only(_COUNTED, changes)

    def offered(self, body: Body) -> set[str] | None:
        tools = [tool for tool in as_objects(body.get("tools")) if tool.get("type") != "mcp_toolset"]
        names = {as_text(tool.get("name")) for tool in tools}
        return None if "" in names else names  # a built-in set of tools does not list its members

    def without_tools(self, body: Body) -> dict[str, Raw]:
        return {"tool_choice": b'{"type":"none"}'} if body.get("tools") else {}

    def question(self, model: str, instructions: str, text: str) -> Json:
        return {"model": model, "max_tokens": OWN_CAP, "system": instructions, "messages": [self.user_message(text)]}

    def checked_calls(self, document: Json) -> list[Json]:
        return replies.checked_calls(document)

    def read_reply(self, document: Json) -> Reply | None:
        return replies.make_reply(document) if isinstance(document.get("content"), list) else None

    def rebuild_reply(self, document: Json, refused: Collection[int], earlier: Sequence[Reply]) -> Json:
        thinking = [block for reply in earlier for block in parts_of(reply.turn) if _is_thinking(block)]
        content = thinking + self.without_calls(parts_of(document), is_call, refused)
        if refused and not any(map(is_call, content)):
            document = document | {"stop_reason": "end_turn"}
        return with_more_output(document | {"content": content}, "usage", ("output_tokens",), earlier_output(earlier))

    def splicer(self, body: Body, rules: StreamRules) -> Splicer:
        return AnthropicSplicer(rules)

    def error(self, problem: Problem) -> Json:
        kind = _ERROR_TYPES.get(problem.status, "invalid_request_error" if (problem.status or 0) < 500 else "api_error")
        return {"type": "error", "error": {"type": kind, "message": problem.message}, "runbrake": problem.details}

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

    def observation(self, call: Json, text: str) -> Json:
        return {"type": "tool_result", "tool_use_id": call["id"], "content": text, "is_error": True}

    def with_results(self, messages: list[Json], results: list[Json]) -> list[Json]:
        others = [block for message in messages for block in parts_of(message) if block.get("type") != "tool_result"]
        return [(messages[0] if messages else {"role": "user"}) | {"content": results + others}]

    def with_text(self, holder: Json, text: str) -> Json:
        # Always a block of its own: clients flip content between a string and a list, and both must edit alike.
        return holder | {"content": [*parts_of(holder), {"type": "text", "text": text}]}

    def has_thinking(self, turn: Json) -> bool:
        return any(map(_is_thinking, parts_of(turn)))

    def without_thinking(self, turn: Json) -> Json:
        if not self.has_thinking(turn):
            return turn
        return turn | {"content": [block for block in parts_of(turn) if not _is_thinking(block)]}

    def keep_cache_mark(self, visible: Json, restored: Json) -> Json:
        marks = [
            block["cache_control"] for block in parts_of(visible) if block.get("cache_control") and not is_call(block)
        ]
        *blocks, last = parts_of(restored) or [{}]
        if not marks or not last or _is_thinking(last):
            return restored
        return restored | {"content": [*blocks, {"cache_control": marks[-1]} | last]}


ANTHROPIC = Anthropic()
