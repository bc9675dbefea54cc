"""Turns that an agent sends back in its own words. smolagents writes a reply's calls out after its text."""

import re

from runbrake.core.types import Call

_HEADING = "Calling tools:\n[{'id': "
_CALL = re.compile(r"\{'id': '([^']+)', 'type': 'function', 'function': \{'name': '([^']+)'")
_CLOSING_TAGS = ("</code>", "```")
"""Stop sequences, which the agent adds to the reply that they ended."""


def texts(text: str) -> set[str]:
    """What the model may have written, for this text to come back."""
    written = text.rpartition(_HEADING)[0].rstrip() if _HEADING in text else text.rstrip()
    return {text, written, *(written.removesuffix(tag) for tag in _CLOSING_TAGS)} - {""} or {text}


def calls(text: str) -> list[Call]:
    """Without their arguments, so they name a turn only if their ids are unique."""
    at = text.rfind(_HEADING)
    return [Call(call_id, name, "") for call_id, name in _CALL.findall(text, at)] if at >= 0 else []


def after_a_failed_call(message: bytes) -> bytes:
    """The turn is then left out, and the last user message, here without its spaces, goes on with this."""
    return b"Error:" if message.startswith((b"Newtask:", b"Observation:")) else b""
