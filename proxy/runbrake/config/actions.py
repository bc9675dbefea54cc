"""`text_actions`: how to find the calls in a model's text."""

import re
from typing import Annotated

from pydantic import BeforeValidator

from runbrake.config.values import Model


def _pattern(text: object) -> re.Pattern[str]:
    try:
        pattern = re.compile(text if isinstance(text, str) else "")
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    if not {"tool", "args"} <= pattern.groupindex.keys():
        raise ValueError("expected a regular expression with the groups (?P<tool>...) and (?P<args>...)")
    return pattern


class TextActions(Model):
    pattern: Annotated[re.Pattern[str], BeforeValidator(_pattern)]
    """A Python regular expression with the groups `tool` and `args`."""


# `Action: search` with `Action Input: cats`, or `Action 2: Search[cats]`, up to the next label.
REACT = TextActions.model_construct(
    pattern=re.compile(
        r"\bAction[ \d]*:\s*`?(?P<tool>[\w.-]+(?: (?!Action\b)[\w.-]+){0,3})`?(?:\s*Action[ \d]*Input[ \d]*:|(?=[\[(]))"
        r"(?P<args>(?s:.*?))(?=\n[ \t]*(?:Observation|Thought|Action|Final Answer)[ \d]*:|\Z)"
    )
)
# Where an object may start. JSON is parsed from there, since no pattern can find its end.
JSON = TextActions.model_construct(pattern=re.compile(r'\{\s*"'))
PRESETS = {"react": REACT, "json": JSON}


def preset(value: object) -> object:
    if not isinstance(value, str):
        return value
    if not (found := PRESETS.get(value.strip().lower())):
        raise ValueError("expected react or json, or a mapping with a `pattern`")
    return found
