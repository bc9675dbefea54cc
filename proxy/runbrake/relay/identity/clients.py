"""What clients say of themselves unasked: their run, their sub-agent, and the kind of request."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

from runbrake.core.types import digest
from runbrake.formats.documents import as_text, loads_object

_RUN_HEADERS = ("X-Claude-Code-Session-Id", "x-litellm-trace-id")
_CODEX_RUN_HEADER = "session-id"
OPENCODE_RUN_HEADER = "x-opencode-session-id"
_BAGGAGE = re.compile(r"(?:^|,)\s*trajectory\.id\s*=\s*([^,;\s]+)")
_ASIDES = re.compile("title|compact|auxiliary")


def run_id(headers: Mapping[str, str], to_a_model: bool) -> str | None:
    for name in _RUN_HEADERS:
        if headers.get(name):
            return headers[name]
    # Codex's header has too plain a name to mean a run at a tool's endpoint.
    if to_a_model and headers.get(_CODEX_RUN_HEADER):
        return headers[_CODEX_RUN_HEADER]
    in_baggage = _BAGGAGE.search(headers.get("baggage", ""))
    if in_baggage:
        return unquote(in_baggage[1])
    # opencode sends its header in every request, so it must not hide an id that someone has put in the baggage.
    return headers.get(OPENCODE_RUN_HEADER) or None


def sub_agent(headers: Mapping[str, str]) -> str:
    """Return a short name for the sub-agent that sent the request, or nothing for the main agent."""
    name = headers.get("x-claude-code-agent-id")
    thread = headers.get("thread-id", "")
    # Codex gives the main agent's thread the id of the run.
    if not name and thread != headers.get(_CODEX_RUN_HEADER, thread):
        name = thread
    return digest(name)[:12] if name else ""


def is_aside(headers: Mapping[str, str]) -> bool:
    """Say whether the client labels the request as a title or a compaction, which is no step."""
    labels = [headers.get("x-claude-code-request-class", "")]
    if "x-codex-turn-metadata" in headers:
        metadata = loads_object(headers["x-codex-turn-metadata"]) or {}
        labels += [as_text(metadata.get("request_kind")), as_text(metadata.get("thread_source"))]
    return any(map(_ASIDES.search, labels))
