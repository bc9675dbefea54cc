"""Reads a Responses reply: its items, its calls and its usage."""

from runbrake.core.types import Usage
from runbrake.formats import grouped, reported_cost, strict
from runbrake.formats.documents import Json, as_count, as_object, as_text
from runbrake.formats.reply import Reply, output_in, tier_in, with_more_output
from runbrake.formats.responses import hosted
from runbrake.formats.responses.items import is_a_question, is_call


def is_checked_call(item: Json) -> bool:
    """Say whether an item is a call, and refuse one that leaves this or its name in doubt."""
    strict.check_type(item)
    if is_call(item):
        strict.name_of(item)
    return is_call(item)


def checked_calls(response: Json) -> list[Json]:
    """Return the calls in a response, and refuse an output that could hide one."""
    return [item for item in strict.objects_at(response, "output") if is_checked_call(item)]


def _read_usage(response: Json, items: list[Json]) -> Usage | None:
    counts = as_object(response.get("usage"))
    if "input_tokens" not in counts:
        return None
    input_details = as_object(counts.get("input_tokens_details"))
    output_details = as_object(counts.get("output_tokens_details"))
    lifetimes = as_object(input_details.get("cache_write_tokens_details"))
    input_tokens = as_count(counts["input_tokens"])
    return Usage(
        input_tokens,
        output_in(counts, "output_tokens", input_tokens),
        as_count(input_details.get("cached_tokens")),
        as_count(input_details.get("cache_write_tokens")),
        cache_write_1h=as_count(lifetimes.get("ttl_12h_tokens")),
        reasoning=as_count(output_details.get("reasoning_tokens")),
        searches=hosted.searches(response, items),
        file_searches=hosted.file_searches(items),
    )


def _awaits_the_client(item: Json) -> bool:
    return is_call(item) or is_a_question(item)


def _is_an_answer(response: Json, items: list[Json]) -> bool:
    if response.get("status") not in ("completed", None) or any(map(_awaits_the_client, items)):
        return False
    messages = [item for item in items if item.get("type") == "message"]
    return bool(messages) and messages[-1].get("phase") != "commentary"


def make_reply(response: Json, items: list[Json]) -> Reply:
    return Reply(
        grouped.message("assistant", items),
        _read_usage(response, items),
        final=_is_an_answer(response, items),
        cut=as_object(response.get("incomplete_details")).get("reason") == "max_output_tokens",
        tier=tier_in(response.get),
        id=as_text(response.get("id")),
        model=as_text(response.get("model")),
        images=hosted.images(response, items),
        cost=reported_cost.in_usage(as_object(response.get("usage"))),
        unpriced=hosted.unpriced(response, items),
    )


def with_output(response: Json, items: list[Json], earlier_tokens: int) -> Json:
    """Return the response with these items, and with the output tokens of earlier rounds added to its own."""
    return with_more_output(response | {"output": items}, "usage", ("output_tokens", "total_tokens"), earlier_tokens)
