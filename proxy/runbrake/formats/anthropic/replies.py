"""Reads an Anthropic Messages reply: its blocks, its calls and its usage."""

from runbrake.core.types import Unpriced, Usage
from runbrake.formats import reported_cost, strict
from runbrake.formats.content import parts_of
from runbrake.formats.documents import Json, as_count, as_object, as_objects, as_text
from runbrake.formats.reply import Reply, tier_in

INPUT_FIELDS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
# The totals in `usage` leave out iterations of these types.
_SIDE_CALLS = ("compaction", "advisor_message")
# A model that declines before any output, for one of these reasons, is not billed.
_FREE_REFUSALS = (None, "cyber", "cryptanalysis", "general_harms")
# Searches are charged, and fetches are free.
_KNOWN_SERVER_TOOLS = ("web_search_requests", "web_fetch_requests")


def is_call(block: Json) -> bool:
    return block.get("type") == "tool_use"


def is_checked_call(block: Json) -> bool:
    """Say whether a block is a call, and refuse one that leaves this or its name in doubt."""
    strict.check_type(block)
    if is_call(block):
        strict.name_of(block)
    return is_call(block)


def checked_calls(message: Json) -> list[Json]:
    """Return the calls in a message, and refuse content that could hide one."""
    if isinstance(message.get("content"), str):
        return []
    return [block for block in strict.objects_at(message, "content") if is_checked_call(block)]


def _read_usage(usage: Json) -> Usage | None:
    if usage.get("input_tokens") is None and usage.get("output_tokens") is None:
        return None
    fresh, read, written = (as_count(usage.get(key)) for key in INPUT_FIELDS)
    for_an_hour = as_count(as_object(usage.get("cache_creation")).get("ephemeral_1h_input_tokens"))
    return Usage(
        fresh + read + written,
        as_count(usage.get("output_tokens")),
        read,
        written,
        cache_write_1h=min(written, for_an_hour),
        reasoning=as_count(as_object(usage.get("output_tokens_details")).get("thinking_tokens")),
        searches=as_count(as_object(usage.get("server_tool_use")).get("web_search_requests")),
    )


def _billed_attempts(iterations: list[Json], answered_by: str, blocks: list[Json]) -> list[Json]:
    """Return the billed iterations of the models that declined. The totals are those of the one that answered."""
    declined = [each for each in iterations if each.get("type") == "message" and each.get("model") != answered_by]
    hand_overs = [block for block in blocks if block.get("type") == "fallback"]
    # A model's name in its hand-over may be an alias, so the two are paired by their order.
    models = dict.fromkeys(as_text(each.get("model")) for each in declined)
    billed = []
    for place, model in enumerate(models):
        own = [each for each in declined if as_text(each.get("model")) == model]
        has_written = any(as_count(each.get("output_tokens")) for each in own)
        if has_written or place >= len(hand_overs) or not _is_free(hand_overs[place]):
            billed += own
    return billed


def _is_free(hand_over: Json) -> bool:
    trigger = as_object(hand_over.get("trigger"))
    return bool(trigger) and trigger.get("category") in _FREE_REFUSALS


def _unpriced(usage: Json, blocks: list[Json]) -> list[Unpriced]:
    found = []
    hosted = [as_text(block.get("name")) for block in blocks if block.get("type") == "server_tool_use"]
    if any(name.endswith("code_execution") for name in hosted):
        found.append(Unpriced.CODE_EXECUTION)
    uses = as_object(usage.get("server_tool_use"))
    if any(as_count(count) for key, count in uses.items() if key not in _KNOWN_SERVER_TOOLS):
        found.append(Unpriced.HOSTED_TOOL)
    return found


def is_blank_text(block: Json) -> bool:
    return block.get("type") == "text" and not as_text(block.get("text")).strip()


def make_reply(message: Json) -> Reply:
    # A reply may hold an empty text block, and a request may not.
    blocks = [block for block in parts_of(message) if not is_blank_text(block)]
    reason = message.get("stop_reason")
    usage = as_object(message.get("usage"))
    iterations = as_objects(usage.get("iterations"))
    side_calls = [each for each in iterations if each.get("type") in _SIDE_CALLS]
    model = as_text(message.get("model"))
    fallbacks = [each for each in iterations if each.get("type") == "fallback_message"]
    if fallbacks:
        # A stream has named the first model before it knows which will answer.
        model = as_text(fallbacks[-1].get("model")) or model
        side_calls += _billed_attempts(iterations, model, blocks)
    return Reply(
        {"role": "assistant", "content": blocks},
        _read_usage(usage),
        final=reason in ("end_turn", "stop_sequence") and not any(map(is_call, blocks)),
        cut=reason == "max_tokens",
        tier=tier_in(usage.get),
        side_calls=[(as_text(each.get("model")), _read_usage(each) or Usage()) for each in side_calls],
        model=model,
        fell_back=bool(fallbacks),
        # What a stream reports before it stops is the cost of its start alone.
        cost=reported_cost.in_usage(usage) if reason else None,
        unpriced=_unpriced(usage, blocks),
    )
