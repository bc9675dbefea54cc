"""The W3C `traceparent` of a request: the agent's trace, and the span in it that made the request."""

import re
from typing import NamedTuple

_FIELDS = re.compile(r"([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")
_FIRST_VERSION = "00"
_FORBIDDEN_VERSION = "ff"


class TraceParent(NamedTuple):
    """Each id is in hexadecimal, as on the wire."""

    trace_id: str
    span_id: str
    is_sampled: bool

    def __str__(self) -> str:
        """Return the form that is stored, which holds nothing else of what the agent sent."""
        return f"{_FIRST_VERSION}-{self.trace_id}-{self.span_id}-{self.is_sampled:02x}"


def parse(text: str) -> TraceParent | None:
    """Return None for a value that is not valid, which the standard says to ignore."""
    found = _FIELDS.fullmatch(text.strip())
    if not found:
        return None
    version, trace_id, span_id, flags, further_fields = found.groups()
    if version == _FORBIDDEN_VERSION or (version == _FIRST_VERSION and further_fields):
        return None
    if not int(trace_id, 16) or not int(span_id, 16):
        return None
    return TraceParent(trace_id, span_id, is_sampled=bool(int(flags, 16) & 1))
