"""runbrake's own headers, and which of the others cross the proxy."""

import re
from collections.abc import Collection, Mapping

from aiohttp import http_writer
from multidict import CIMultiDict, CIMultiDictProxy

from runbrake.engine.commands import Labels

TRAJECTORY = "X-Trajectory-Id"
OUTCOME = "X-Runbrake-Outcome"
ENDING = "X-Runbrake-Ending"
CRITIQUE = "X-Runbrake-Critique"
NOTICE = "X-Runbrake-Notice"
TOOL_COST = "X-Tool-Cost"
CREDENTIALS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")

OF_THE_BODY = ("content-encoding", "content-md5", "content-digest", "digest", "etag")
"""These are wrong once a body is inflated or rewritten."""
_OF_ONE_HOP = frozenset(
    (
        "connection",
        "content-length",
        "expect",
        "host",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
        TRAJECTORY.lower(),
    )
)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_serialize_as_utf8 = http_writer._serialize_headers


def keep_bytes_on_the_wire() -> None:
    """Have aiohttp write a header as the bytes that it read. It would leave out each that is not UTF-8."""
    http_writer._serialize_headers = _serialize


def _serialize(status_line: str, headers: CIMultiDict[str]) -> bytes:
    values = "".join(headers.values())
    if values.isascii() and values.isprintable():
        return _serialize_as_utf8(status_line, headers)
    # aiohttp reads a control byte from an upstream, but fails rather than write it, and the reply would be lost.
    lines = [status_line, *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(_CONTROL.sub(" ", line) for line in lines).encode("utf-8", "surrogateescape")


def crossing(headers: CIMultiDictProxy[str], also_drop: Collection[str] = ()) -> CIMultiDict[str]:
    """Return the headers that go on to the other side. `also_drop` has names in lower case."""
    dropped = set(also_drop)
    for line in headers.getall("Connection", ()):
        dropped.update(line.lower().replace(",", " ").split())
    passing: CIMultiDict[str] = CIMultiDict()
    for name, value in headers.items():
        lower = name.lower()
        if lower not in _OF_ONE_HOP and lower not in dropped and not lower.startswith("x-runbrake-"):
            passing.add(name, value)
    return passing


def with_labels(headers: Mapping[str, str], labels: Labels) -> CIMultiDict[str]:
    labelled = CIMultiDict(headers)
    for name, value in ((OUTCOME, labels.outcome), (ENDING, labels.ending), (CRITIQUE, labels.critique)):
        if value:
            labelled[name] = str(value)
    return labelled
