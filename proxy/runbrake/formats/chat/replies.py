"""Reads a Chat Completions reply: its message, its calls and its usage."""

from runbrake.core.types import Unpriced, Usage
from runbrake.formats import reported_cost, strict
from runbrake.formats.documents import Json, as_count, as_object, as_objects, as_text
from runbrake.formats.reply import Reply, output_in, tier_in, with_more_output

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
            message = strict.object_at(choice, place)
            if strict.name_of(strict.object_at(message, "function_call")):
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


def _largest(counts: Json, *keys: str) -> int:
    """Read a count for which servers have different names."""
    return max(as_count(counts.get(key)) for key in keys)


def read_usage(document: Json) -> Usage | None:
    usage = _billing_field(document, "usage")
    if usage.get("prompt_tokens") is None:
        return None
    input_details = as_object(usage.get("prompt_tokens_details"))
    output_details = as_object(usage.get("completion_tokens_details"))
    hosted = as_object(usage.get("server_tool_use_details") or usage.get("server_tool_use"))
    prompt = as_count(usage["prompt_tokens"])
    read = as_count(input_details.get("cached_tokens"))
    read = read or _largest(usage, "num_cached_tokens", "prompt_cache_hit_tokens", "cached_tokens")
    read = read or as_count(usage.get("cache_read_input_tokens"))
    written = _largest(input_details, "cache_write_tokens", "cache_creation_tokens")
    written = written or as_count(usage.get("cache_creation_input_tokens"))
    lifetimes = as_object(input_details.get("cache_creation_token_details"))
    return Usage(
        prompt,
        output_in(usage, "completion_tokens", prompt),
        read,
        written,
        cache_write_1h=min(written, as_count(lifetimes.get("ephemeral_1h_input_tokens"))),
        audio_input=min(as_count(input_details.get("audio_tokens")), max(0, prompt - read - written)),
        audio_output=as_count(output_details.get("audio_tokens")),
        image_output=as_count(output_details.get("image_tokens")),
        reasoning=as_count(output_details.get("reasoning_tokens")),
        searches=as_count(hosted.get("web_search_requests")) or as_count(usage.get("num_search_queries")),
    )


def _shares(document: Json, usage: Usage | None) -> list[tuple[str, Usage]]:
    """Return what each model of a Groq system used, unless that does not add up to the total."""
    models = as_objects(_billing_field(document, "usage_breakdown").get("models"))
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
