"""Reads an Anthropic Messages reply: its blocks, its calls and its usage."""

from runbrake.core.types import Usage
from runbrake.formats import strict
from runbrake.formats.content import parts_of
from runbrake.formats.documents import Json, as_count, as_object, as_objects, as_text
from runbrake.formats.reply import Reply, tier_in

INPUT_FIELDS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
# The totals in `usage` leave out iterations of these types.
_SIDE_CALLS = ("compaction", "advisor_message")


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
    return Usage(
        fresh + read + written,
        as_count(usage.get("output_tokens")),
        read,
        written,
        cache_write_1h=as_count(as_object(usage.get("cache_creation")).get("ephemeral_1h_input_tokens")),
        searches=as_count(as_object(usage.get("server_tool_use")).get("web_search_requests")),
    )


def _is_blank_text(block: Json) -> bool:
    return block.get("type") == "text" and not as_text(block.get("text")).strip()


def make_reply(message: Json) -> Reply:
    # A reply may hold an empty text block, and a request may not.
    blocks = [block for block in parts_of(message) if not _is_blank_text(block)]
    reason = message.get("stop_reason")
    usage = as_object(message.get("usage"))
    side_calls = [each for each in as_objects(usage.get("iterations")) if each.get("type") in _SIDE_CALLS]
    return Reply(
        {"role": "assistant", "content": blocks},
        _read_usage(usage),
        final=reason in ("end_turn", "stop_sequence") and not any(map(is_call, blocks)),
        cut=reason == "max_tokens",
        tier=tier_in(usage.get),
        side_calls=[(as_text(each.get("model")), _read_usage(each) or Usage()) for each in side_calls],
    )
