"""Reads the id that `trajectories.id_from` points to, and the agent's `traceparent`.

The agent wrote these values for another purpose, so none of them can make a request fail.
"""

import re

from runbrake.config.id_sources import TRACEPARENT
from runbrake.config.schema import MODEL_KINDS
from runbrake.core import traceparent
from runbrake.core.faults import Fault
from runbrake.core.types import digest
from runbrake.formats import bulk
from runbrake.formats.documents import Raw, as_object, as_text, canonical, loads, split_object
from runbrake.relay.context import RequestContext
from runbrake.relay.identity import given

_IN_AN_MCP_MESSAGE = ["params", "_meta", TRACEPARENT]
_READABLE_START = 40
"""How many characters of a value that is no valid id are kept before its digest, so that a person can find the run."""


def run_id(context: RequestContext) -> str | None:
    """Return the id from the first source that has a value."""
    for source in context.config.trajectories.id_from:
        value = _value_of(context, source).strip()
        if value:
            return _as_id(value)
    return None


def trace_parent(context: RequestContext) -> traceparent.TraceParent | None:
    # An MCP client sends all its calls from one task of its own, so only the message tells which span made a call.
    if context.target.upstream.kind == "mcp":
        in_the_message = traceparent.parse(as_text(_in_body(context, _IN_AN_MCP_MESSAGE)))
        if in_the_message:
            return in_the_message
    return traceparent.parse(context.request.headers.get(TRACEPARENT, ""))


def _value_of(context: RequestContext, source: str) -> str:
    if source == TRACEPARENT:
        return context.trace_parent.trace_id if context.trace_parent else ""
    kind, _, path = source.partition(".")
    if kind == "header":
        return context.request.headers.get(path, "")

    value = _in_body(context, path.split("."))
    # A flag would put every run in one trajectory, and a list or an object may change with each request.
    if isinstance(value, int | float) and not isinstance(value, bool):
        return canonical(value)
    return as_text(value)


def _in_body(context: RequestContext, keys: list[str]) -> object:
    """Return None if the body lacks the value or cannot be read. Code that needs the body says what is wrong."""
    if not context.body:
        return None
    try:
        found: Raw = context.plain_body()
        if len(found) >= bulk.MAX_VALUES and context.target.upstream.kind not in MODEL_KINDS:
            return _in_a_large_body(context.plain_body(), keys)
        for key in keys:
            found = split_object(found)[key]
        return loads(found)
    except (Fault, KeyError, ValueError):
        return None


def _in_a_large_body(body: bytes, keys: list[str]) -> object:
    # Most lack the key, and a search is much quicker than a parser.
    if keys[-1].encode() not in body:
        return None
    found = bulk.parse(body)
    for key in keys:
        found = as_object(found)[key]
    return found


def _as_id(value: str) -> str:
    if given.is_an_id(value):
        return value
    readable = re.sub(r"[^A-Za-z0-9_-]", "_", value[:_READABLE_START])
    return f"{readable}-{digest(value)}"
