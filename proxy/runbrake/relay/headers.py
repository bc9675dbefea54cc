"""Which headers cross the proxy."""

from collections.abc import Collection

from multidict import CIMultiDict, CIMultiDictProxy

TRAJECTORY = "X-Trajectory-Id"
OUTCOME = "X-Runbrake-Outcome"
ENDING = "X-Runbrake-Ending"
CRITIQUE = "X-Runbrake-Critique"
NOTICE = "X-Runbrake-Notice"
TOOL_COST = "X-Tool-Cost"
CREDENTIALS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")

_OF_ONE_HOP = frozenset(
    ("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "trailer")
) | {"transfer-encoding", "upgrade", "expect", "host", "content-length", TRAJECTORY.lower()}
OF_THE_BODY = ("content-encoding", "content-md5", "content-digest", "digest", "etag")
"""Wrong once a body is inflated or rewritten."""


def crossing(headers: CIMultiDictProxy[str], also_drop: Collection[str] = ()) -> CIMultiDict[str]:
    named = {name.strip().lower() for value in headers.getall("Connection", ()) for name in value.split(",")}
    dropped = _OF_ONE_HOP.union(named, also_drop)
    return CIMultiDict(
        (name, value)
        for name, value in headers.items()
        if (lower := name.lower()) not in dropped and not lower.startswith("x-runbrake-")
    )
