"""Thinking that stands in a turn's text. Pydantic AI writes it there, and other clients take it out."""

import re

_THOUGHTS = re.compile(r"(?:\s*<(think|thinking)>.*?</\1>)+", re.DOTALL)


def answer_in(text: str) -> str:
    """Return the text without the thinking that it starts with, unless nothing else is left."""
    thoughts = _THOUGHTS.match(text)
    if not thoughts:
        return text
    return text[thoughts.end() :].strip() or text
