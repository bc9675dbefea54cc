"""`text_actions`: how to find the calls in a model's text."""

import re
from typing import Annotated

from pydantic import BeforeValidator

from runbrake.config.values import Model

_TO_THE_NEXT_LABEL = r"(?=\s*(?:\n[ \t]*(?:Observation|Thought|Action|Final Answer)[ \d]*:|\Z))"
PRESETS = {
    # Action: search\nAction Input: cats     or     Action 2: Search[cats]
    "react": r"(?m)^[ \t]*Action[ \d]*:[ \t]*`?(?P<tool>[\w.-]+(?: [\w.-]+){0,3})`?[ \t]*"
    r"(?:\s*Action[ \d]*Input[ \d]*:)?(?P<args>(?s:.*?))" + _TO_THE_NEXT_LABEL,
    # {"action": "search", "action_input": "cats"}     or     {"name": "search", "arguments": {...}}
    "json": r'\{\s*"(?:action|name|tool)"\s*:\s*"(?P<tool>[^"\n]+)"\s*,\s*"(?:action_input|arguments|args)"\s*:'
    r'(?P<args>(?s:.*?))\}(?=\s*(?:```|\n[^\s"{}\[\]]|\Z))',
}


def preset(value: object) -> object:
    if not isinstance(value, str):
        return value
    if value.strip().lower() not in PRESETS:
        raise ValueError(f"expected {' or '.join(PRESETS)}, or a mapping with a `pattern`")
    return {"pattern": PRESETS[value.strip().lower()]}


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
