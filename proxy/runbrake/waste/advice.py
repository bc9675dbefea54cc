"""Words each line of a report: what it is, and what would save it."""

import re
from typing import NamedTuple

from runbrake.waste.amounts import CAPS, Amount, Kind, Line
from runbrake.waste.caches import Why

OTHERS = "(others)"
"""The subject of a line that adds up the tools which have none of their own."""
WORTHWHILE = 0.1
"""A cap is advised if it saves this share of what a tool's results cost when they were sent again."""
_PLAIN_NAME = re.compile(r"[\w.:/-]+")
"""Any other name could be a glob, or could disguise the advice that it stood in."""

TITLES = {
    Kind.RESENT: "Results sent again",
    Kind.MISSED_CACHE: "Prompt cache missed",
    Kind.REPEATED: "Repeated calls",
    Kind.AFTER_PROGRESS: "Steps after the last progress",
}
UNITS = {Kind.RESENT: "result", Kind.MISSED_CACHE: "step", Kind.REPEATED: "call", Kind.AFTER_PROGRESS: "step"}
_MISSES = {
    Why.TOOLS: ("the tools changed", "Offer the same tools, in the same order, at every step"),
    Why.INSTRUCTIONS: (
        "the instructions changed",
        "Move what varies, such as the time, from the system prompt to the last message",
    ),
    Why.HISTORY: (
        "earlier history was edited or dropped",
        "Compact seldom, and cut results when they come, with `results.max_bytes`",
    ),
    Why.MODEL: ("the model changed", "Keep a conversation on one model, since each has its own cache"),
    Why.EXPIRED: (
        "the cache expired in a pause",
        'Ask for a longer cache, such as `"ttl": "1h"` in `cache_control`, or shorten the pauses',
    ),
    Why.NOT_ASKED: (
        "no cache was asked for",
        "Mark the last message with `cache_control`, or on Bedrock with a `cachePoint`",
    ),
    Why.NOT_ASKED_AND_CHANGED: (
        "no cache, and the prompt's start changed",
        "Keep the system prompt and the tools the same, and only then add `cache_control` or a `cachePoint`",
    ),
    Why.UNKNOWN: (
        "cause unknown",
        "Keep `tool_choice` and the thinking settings the same, and a run on one provider, with one `prompt_cache_key`",
    ),
}
_CERTAIN_SAVINGS = (Why.TOOLS, Why.INSTRUCTIONS, Why.NOT_ASKED, Why.NOT_ASKED_AND_CHANGED)
"""To mend any other cause has a cost of its own, such as a longer prompt or a dearer cache."""


class Advice(NamedTuple):
    name: str
    """What tells the line from the others of its kind."""
    fix: str
    """Its config keys and fields are in backticks."""
    saving: float | None = None
    """What the fix alone would have saved, if that can be worked out."""


def for_line(line: Line, amount: Amount) -> Advice:
    if line.kind is Kind.RESENT:
        return _for_results(line.subject, amount)
    if line.kind is Kind.MISSED_CACHE:
        name, fix = _MISSES[Why(line.subject)]
        if amount.saving < 0:
            return Advice(name, "A cache alone would cost more: also shorten the pauses, or edit the history less")
        if line.subject in _CERTAIN_SAVINGS:
            return Advice(name, fix, amount.saving)
        return Advice(name, fix)
    if line.kind is Kind.AFTER_PROGRESS:
        return Advice("steps that found nothing new", "Set `loops.no_progress`, or a stricter one, or `limits.steps`")
    if not line.subject:
        return Advice("(a reply with no call)", "Set `loops.no_progress`, or a stricter one")
    return Advice(line.subject, "Set `loops.identical` or `loops.no_progress`; mark a tool that polls as `repeatable`")


def cap_in_words(cap: int) -> str:
    return f"{cap // 1000}kB"


def _for_results(tool: str, amount: Amount) -> Advice:
    """Advise the mildest cap that is worth having."""
    key = "results.max_bytes"
    if _PLAIN_NAME.fullmatch(tool):
        key = f"tools.{tool}.max_result_bytes"
    for cap in CAPS:
        if amount.tokens_by_cap.get(cap, 0) > WORTHWHILE * amount.tokens:
            saving = amount.savings_by_cap[cap] if amount.is_priced else None
            return Advice(tool, f"Set `{key}: {cap_in_words(cap)}`", saving)
    return Advice(tool, "A cap would save little; it takes fewer steps, as under `limits.steps`")
