"""What clients say of themselves unasked: their run, their sub-agent, and the kind of request."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

from runbrake.core.types import digest
from runbrake.formats.documents import as_text, loads_object

_RUN_HEADERS = ("X-Claude-Code-Session-Id", "x-litellm-trace-id")
_BAGGAGE = re.compile(r"(?:^|,)\s*trajectory\.id\s*=\s*([^,;\s]+)")
_ASIDES = re.compile("title|compact|auxiliary")


def run_id(headers: Mapping[str, str], to_a_model: bool) -> str | None:
    # Codex's `session-id` is too plain a name to mean a run at a tool's endpoint.
    names = (*_RUN_HEADERS, "session-id") if to_a_model else _RUN_HEADERS
    in_baggage = _BAGGAGE.search(headers.get("baggage", ""))
    return next(filter(None, map(headers.get, names)), None) or (unquote(in_baggage[1]) if in_baggage else None)


def sub_agent(headers: Mapping[str, str]) -> str:
    """Empty for the main agent. Codex gives that one its session's id as its thread's."""
    thread = headers.get("thread-id", "")
    name = headers.get("x-claude-code-agent-id") or (thread if thread != headers.get("session-id", thread) else "")
    return digest(name)[:12] if name else ""


def is_aside(headers: Mapping[str, str]) -> bool:
    """Whether the client labels the request as a title or a compaction, which is no step."""
    codex = (loads_object(headers["x-codex-turn-metadata"]) if "x-codex-turn-metadata" in headers else None) or {}
    labels = headers.get("x-claude-code-request-class"), codex.get("request_kind"), codex.get("thread_source")
    return any(_ASIDES.search(as_text(label)) for label in labels)
