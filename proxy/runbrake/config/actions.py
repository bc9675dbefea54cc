"""The `text_actions` setting, which says how to find the calls in a model's text."""

import re
from typing import Annotated

from pydantic import BeforeValidator

from runbrake.config.values import Model

_NEEDS_GROUPS = "expected a regular expression with the groups (?P<tool>...) and (?P<args>...)"


def _pattern(text: object) -> re.Pattern[str]:
    if not isinstance(text, str):
        raise ValueError(_NEEDS_GROUPS)
    try:
        pattern = re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    if not {"tool", "args"} <= pattern.groupindex.keys():
        raise ValueError(_NEEDS_GROUPS)
    return pattern


class TextActions(Model):
    pattern: Annotated[re.Pattern[str], BeforeValidator(_pattern)]
    """A Python regular expression with the groups `tool` and `args`."""


# This matches `Action: search` with `Action Input: cats`, or `Action 2: Search[cats]`, up to the next label.
REACT = TextActions.model_construct(
    pattern=re.compile(
        r"\bAction[ \d]*:\s*`?(?P<tool>[\w.-]+(?: (?!Action\b)[\w.-]+){0,3})`?(?:\s*Action[ \d]*Input[ \d]*:|(?=[\[(]))"
        r"(?P<args>(?s:.*?))(?=\n[ \t]*(?:Observation|Thought|Action|Final Answer)[ \d]*:|\Z)"
    )
)
# This only finds where an object may start. JSON is parsed from there, since no pattern can find its end.
JSON = TextActions.model_construct(pattern=re.compile(r'\{\s*"'))
PRESETS = {"react": REACT, "json": JSON}


def preset(value: object) -> object:
    """Replace the name of a preset with the preset. Any other value is left for pydantic to validate."""
    if not isinstance(value, str):
        return value
    name = value.strip().lower()
    if name not in PRESETS:
        raise ValueError("expected react or json, or a mapping with a `pattern`")
    return PRESETS[name]
