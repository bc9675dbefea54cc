"""A turn in which one model declined part of the way through, and another took over after a `fallback` block."""

from runbrake.formats.documents import Json, as_text

_OF_ONE_MODEL = ("thinking", "redacted_thinking", "connector_text")
_HOSTED_CALLS = ("server_tool_use", "mcp_tool_use")


def sendable(blocks: list[Json]) -> list[Json]:
    """Leave out the blocks before the last hand-over that the provider does not take back."""
    hand_overs = [at for at, block in enumerate(blocks) if block.get("type") == "fallback"]
    if not hand_overs:
        return blocks
    answered = {as_text(block.get("tool_use_id")) for block in blocks}
    kept = []
    for block in blocks[: hand_overs[-1]]:
        is_unanswered = block.get("type") in _HOSTED_CALLS and as_text(block.get("id")) not in answered
        if block.get("type") not in _OF_ONE_MODEL and not is_unanswered:
            kept.append(block)
    return kept + blocks[hand_overs[-1] :]
