"""Reads a Chat Completions reply: its message, its calls and its usage."""

from runbrake.core.types import Unpriced, Usage
from runbrake.formats import reported_cost, strict
from runbrake.formats.documents import Json, as_object, as_objects, as_text
from runbrake.formats.reply import Counts, Reply, counts_in, output_in, tier_in, with_more_output

# A request may not hold these fields of a reply's message.
_REPLY_ONLY = ("annotations", "audio")
# Servers have many words for a reply that simply ended, so it is the other reasons that are listed.
_NO_ANSWER = ("length", "content_filter", "function_call", "error")
BILLING_FIELDS = ("usage", "service_tier", "model", "x_groq", "usage_breakdown")
"""The fields of a reply, or of any chunk of a stream, that say what it costs."""


def first_choice(document: Json) -> Json:
    return next(iter(as_objects(document.get("choices"))), {})


def target_of(call: Json) -> Json:
    """Return the part of a call, or of a tool's definition, that has its name."""
    return as_object(call.get("function") or call.get("custom"))


def checked_calls(document: Json, key: str) -> list[Json]:
    """Return the calls under the first choice's `key`, which is `message` or `delta`, and refuse any others."""
    calls: list[Json] = []
    for position, choice in enumerate(strict.objects_at(document, "choices")):
        for place in ("message", "delta"):
            if place not in choice:
                continue
            message = strict.object_at(choice, place)
            if "function_call" in message and strict.name_of(strict.object_at(message, "function_call")):
                raise strict.unreadable("the deprecated `function_call`")
            found = strict.objects_at(message, "tool_calls")
            if found and (position > 0 or place != key):
                raise strict.stray_call()
            calls += found
    for call in calls:
        _check_name(call)
    return calls


def _check_name(call: Json) -> None:
    """Refuse a call with a name that `target_of` does not lead to."""
    function = strict.object_at(call, "function")
    custom = strict.object_at(call, "custom")
    name = strict.name_of(function or custom)
    if (function and custom.get("name")) or (call.get("name") and not name):
        raise strict.unreadable("a call's name in an unexpected place")


def _billing_field(document: Json, key: str) -> Json:
    """In a stream, Groq has these fields in an object of its own."""
    return as_object(document.get(key) or as_object(document.get("x_groq")).get(key))


def _largest(counts: Counts, *keys: str) -> int:
    """Read a count for which servers have different names."""
    return max(map(counts.__getitem__, keys))


def read_usage(document: Json) -> Usage | None:
    usage = _billing_field(document, "usage")
    if usage.get("prompt_tokens") is None:
        return None
    totals = counts_in(usage)
    input_details = usage.get("prompt_tokens_details")
    of_input = counts_in(input_details)
    of_output = counts_in(usage.get("completion_tokens_details"))
    hosted = counts_in(usage.get("server_tool_use_details") or usage.get("server_tool_use"))
    prompt = totals["prompt_tokens"]
    read = of_input["cached_tokens"]
    read = read or _largest(totals, "num_cached_tokens", "prompt_cache_hit_tokens", "cached_tokens")
    read = read or totals["cache_read_input_tokens"]
    written = _largest(of_input, "cache_write_tokens", "cache_creation_tokens")
    written = written or totals["cache_creation_input_tokens"]
    for_an_hour = 0
    if written:
        lifetimes = counts_in(as_object(input_details).get("cache_creation_token_details"))
        for_an_hour = min(written, lifetimes["ephemeral_1h_input_tokens"])
    return Usage(
        prompt,
        output_in(usage, "completion_tokens", prompt),
        read,
        written,
        cache_write_1h=for_an_hour,
        audio_input=min(of_input["audio_tokens"], max(0, prompt - read - written)),
        audio_output=of_output["audio_tokens"],
        image_output=of_output["image_tokens"],
        reasoning=of_output["reasoning_tokens"],
        searches=hosted["web_search_requests"] or totals["num_search_queries"],
    )


def _shares(document: Json, usage: Usage | None) -> list[tuple[str, Usage]]:
    """Return what each model of a Groq system used, unless that does not add up to the total."""
    breakdown = _billing_field(document, "usage_breakdown")
    if not breakdown:
        return []
    models = as_objects(breakdown.get("models"))
    shares = [(as_text(each.get("model")), read_usage(each) or Usage()) for each in models]
    if usage and usage.tokens == sum(used.tokens for _, used in shares):
        return shares
    return []


def make_reply(message: Json, finish_reason: object, document: Json) -> Reply:
    """Build the reply from its message, and from the document that has its usage and its tier."""
    kept = {key: value for key, value in message.items() if value not in (None, [], "") and key not in _REPLY_ONLY}
    has_calls = bool(kept.get("tool_calls"))
    # DeepSeek wants this field back beside calls, even if it is empty.
    if has_calls and message.get("reasoning_content") == "":
        kept["reasoning_content"] = ""
    # A turn in a request needs `content`, which may be null only beside calls.
    turn = {"content": None if has_calls else ""} | kept | {"role": "assistant"}
    final = finish_reason not in _NO_ANSWER and not has_calls
    usage = read_usage(document)
    return Reply(
        turn,
        usage,
        final,
        cut=finish_reason == "length",
        tier=tier_in(document.get),
        model=as_text(document.get("model")),
        shares=_shares(document, usage),
        cost=reported_cost.in_usage(as_object(document.get("usage"))),
        unpriced=[Unpriced.HOSTED_TOOL] if message.get("executed_tools") else [],
    )


def with_output_added(document: Json, tokens: int) -> Json:
    return with_more_output(document, "usage", ("completion_tokens", "total_tokens"), tokens)
