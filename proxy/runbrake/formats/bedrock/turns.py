"""Keeps the roles of a Converse history alternating, where runbrake has added a message in the user's name.

Such a message cannot be merged with a user's beside it, since Llama, Mistral and Palmyra refuse text beside a tool's
result. So a short turn goes between the two. The agent's own messages stay as it arranged them.
"""

from runbrake.formats.bedrock import blocks
from runbrake.formats.documents import Json, Raw, as_object, dumps, loads_object

_OWN_TEXT = "[runbrake]"
_OWN_TEXT_ENCODED = b'{"text":"[runbrake]'
_BETWEEN = dumps({"role": "assistant", "content": [{"text": "(no reply)"}]})


def alternating(messages: list[Raw]) -> list[Raw]:
    gaps = set()
    for at, raw in enumerate(messages):
        # What the agent sent is still a slice of its request, so a long history is not searched.
        if not isinstance(raw, bytes) or _OWN_TEXT_ENCODED not in raw or not _is_own(_parsed(raw)):
            continue
        if at and _parsed(messages[at - 1]).get("role") != "assistant" and not _has_results(raw):
            gaps.add(at)
        following = messages[at + 1] if at + 1 < len(messages) else b"{}"
        if _parsed(following).get("role") == "user" and not _has_results(following):
            gaps.add(at + 1)

    filled = list(messages)
    for at in sorted(gaps, reverse=True):
        filled.insert(at, _BETWEEN)
    return filled


def _parsed(raw: Raw) -> Json:
    return loads_object(raw) or {}


def _has_results(raw: Raw) -> bool:
    return any(map(blocks.is_result, blocks.of(_parsed(raw))))


def _is_own(message: Json) -> bool:
    """Say whether all that a user's message holds is runbrake's words, as text or as observations."""
    parts = [part for block in blocks.of(message) for part in blocks.of(as_object(block.get("toolResult"))) or [block]]
    return message.get("role") == "user" and all(blocks.text(part).startswith(_OWN_TEXT) for part in parts)
