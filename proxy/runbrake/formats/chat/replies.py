"""Reads a Chat Completions reply: its message, its calls and its usage."""

from runbrake.core.types import Usage
from runbrake.formats import strict
from runbrake.formats.documents import Json, as_count, as_object, as_objects
from runbrake.formats.reply import Reply, tier_in, with_more_output

# A request may not hold these fields of a reply's message.
_REPLY_ONLY = ("annotations", "audio")
# Servers have many words for a reply that simply ended, so it is the other reasons that are listed.
_NO_ANSWER = ("length", "content_filter", "function_call", "error")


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


def read_usage(document: Json) -> Usage | None:
    usage = as_object(document.get("usage"))
    if usage.get("prompt_tokens") is None:
        return None
    input_details = as_object(usage.get("prompt_tokens_details"))
    output_details = as_object(usage.get("completion_tokens_details"))
    prompt = as_count(usage["prompt_tokens"])
    # Some servers leave reasoning out of `completion_tokens`, but not out of the total.
    output = max(as_count(usage.get("completion_tokens")), as_count(usage.get("total_tokens")) - prompt)
    return Usage(
        prompt,
        output,
        as_count(input_details.get("cached_tokens")),
        as_count(input_details.get("cache_write_tokens")),
        audio_input=as_count(input_details.get("audio_tokens")),
        audio_output=as_count(output_details.get("audio_tokens")),
        reasoning=as_count(output_details.get("reasoning_tokens")),
    )


def make_reply(message: Json, finish_reason: object, document: Json) -> Reply:
    """Build the reply from its message, and from the document that has its usage and its tier."""
    kept = {key: value for key, value in message.items() if value not in (None, [], "") and key not in _REPLY_ONLY}
    has_calls = bool(kept.get("tool_calls"))
    # A turn in a request needs `content`, which may be null only beside calls.
    turn = {"content": None if has_calls else ""} | kept | {"role": "assistant"}
    final = finish_reason not in _NO_ANSWER and not has_calls
    return Reply(turn, read_usage(document), final, cut=finish_reason == "length", tier=tier_in(document.get))


def with_output_added(document: Json, tokens: int) -> Json:
    return with_more_output(document, "usage", ("completion_tokens", "total_tokens"), tokens)
