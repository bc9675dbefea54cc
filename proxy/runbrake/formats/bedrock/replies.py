"""Reads a Converse reply: its blocks, its calls and its usage."""

from collections.abc import Callable

from runbrake.core.types import Unpriced, Usage
from runbrake.formats import reported_cost, strict
from runbrake.formats.bedrock import blocks
from runbrake.formats.documents import Json, as_count, as_object, as_objects, as_text
from runbrake.formats.reply import Reply

OUTPUT_COUNTS = ("outputTokens", "totalTokens")
_HOSTED_SEARCH = "nova_grounding"


def checked_use(holder: Json) -> Json:
    """Return the `toolUse` of a block or of a piece of one, and refuse one that leaves its kind or name in doubt."""
    use = strict.object_at(holder, "toolUse")
    strict.name_of(use)
    if not isinstance(use.get("type"), str | None):
        raise strict.unreadable("a `type` that is not text")
    return use


def checked_calls(document: Json) -> list[Json]:
    """Return the calls in a whole reply, and refuse content that could hide one."""
    message = strict.object_at(strict.object_at(document, "output"), "message")
    content = strict.objects_at(message, "content")
    for block in content:
        checked_use(block)
    return [block["toolUse"] for block in content if blocks.is_call(block)]


def tier_in(get: Callable[[str], object]) -> dict[str, str]:
    """Read the fields that choose among a model's prices, from a request or a reply."""
    values = {
        "service_tier": as_text(as_object(get("serviceTier")).get("type")),
        "latency": as_text(as_object(get("performanceConfig")).get("latency")),
    }
    return {key: value for key, value in values.items() if value}


def _read_usage(usage: Json, content: list[Json]) -> Usage | None:
    if usage.get("inputTokens") is None and usage.get("outputTokens") is None:
        return None
    read = as_count(usage.get("cacheReadInputTokens"))
    written = as_count(usage.get("cacheWriteInputTokens"))
    for_an_hour = [each for each in as_objects(usage.get("cacheDetails")) if each.get("ttl") == "1h"]
    uses = [as_object(block.get("toolUse")) for block in content]
    return Usage(
        as_count(usage.get("inputTokens")) + read + written,
        as_count(usage.get("outputTokens")),
        read,
        written,
        cache_write_1h=min(written, sum(as_count(each.get("inputTokens")) for each in for_an_hour)),
        searches=sum(blocks.is_hosted(use) and use.get("name") == _HOSTED_SEARCH for use in uses),
    )


def _unpriced(trace: Json, content: list[Json]) -> list[Unpriced]:
    found = []
    uses = [as_object(block.get("toolUse")) for block in content]
    for name in {as_text(use.get("name")) for use in uses if blocks.is_hosted(use)} - {_HOSTED_SEARCH}:
        found.append(Unpriced.CODE_EXECUTION if "code" in name else Unpriced.HOSTED_TOOL)
    if trace.get("guardrail"):
        found.append(Unpriced.HOSTED_TOOL)
    return found


def _is_blank_text(block: Json) -> bool:
    return block.keys() == {"text"} and not blocks.text(block).strip()


def make_reply(content: list[Json], fields: Json) -> Reply:
    """`fields` are those beside the message: of a whole reply, or of a stream's closing events."""
    # A reply may hold an empty text block, and a request may not.
    content = [block for block in content if not _is_blank_text(block)]
    reason = fields.get("stopReason")
    trace = as_object(fields.get("trace"))
    return Reply(
        {"role": "assistant", "content": content},
        _read_usage(as_object(fields.get("usage")), content),
        final=reason in ("end_turn", "stop_sequence") and not any(map(blocks.is_call, content)),
        cut=reason == "max_tokens",
        tier=tier_in(fields.get),
        model=as_text(as_object(trace.get("promptRouter")).get("invokedModelId")),
        cost=reported_cost.in_usage(as_object(fields.get("usage"))),
        unpriced=_unpriced(trace, content),
    )
