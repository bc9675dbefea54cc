"""smolagents sends a turn back in its own words: as text alone, with the reply's calls written out at its end."""

import re

from runbrake.core.types import Call

_HEADING = "Calling tools:\n[{'id': "
_CALL = re.compile(r"\{'id': '([^']+)', 'type': 'function', 'function': \{'name': '([^']+)'")
_CLOSING_TAGS = ("</code>", "```")
"""These are stop sequences. The provider leaves one out of the reply that it ended, and the agent puts it back."""


def texts(text: str) -> set[str]:
    """Return each text that the model may have written, for this one to come back."""
    written = text
    if _HEADING in text:
        written = text.rpartition(_HEADING)[0]
    written = written.rstrip()

    candidates = {text, written}
    candidates.update(written.removesuffix(tag) for tag in _CLOSING_TAGS)
    candidates.discard("")
    return candidates or {text}


def calls(text: str) -> list[Call]:
    """Return the calls that are written out in a turn. They lack arguments, so only unique ids can identify them."""
    start = text.rfind(_HEADING)
    if start < 0:
        return []
    return [Call(call_id, name, "") for call_id, name in _CALL.findall(text, start)]


def after_a_failed_call(message: bytes) -> bytes:
    """Return what the agent adds to its last user message if a call fails, since it then leaves the turn out.

    The message is given without its white space. The result is empty if it is not one that smolagents writes.
    """
    if message.startswith((b"Newtask:", b"Observation:")):
        return b"Error:"
    return b""
