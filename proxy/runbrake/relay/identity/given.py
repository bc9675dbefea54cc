"""The trajectory id that a request is given on purpose: in the configured header, or in its path."""

import re

from multidict import CIMultiDictProxy

from runbrake.core.faults import Cause, Fault
from runbrake.relay.upstream import target

_ID = re.compile(r"[!-~]([ -~]{0,198}[!-~])?")


def trajectory_id(header: str, headers: CIMultiDictProxy[str], raw_path: str) -> str | None:
    """Return the id in the header or, failing that, the one in the path."""
    in_headers = set(headers.getall(header, ()))
    if len(in_headers) > 1:
        raise Fault(Cause.BAD_REQUEST, f"the request has several {header} headers that differ")
    found = in_headers.pop() if in_headers else target.id_in_path(raw_path)
    return None if found is None else checked_id(found)


def checked_id(given: str) -> str:
    # An id is a segment of the API's paths, where these two would not survive.
    if not _ID.fullmatch(given) or given in (".", ".."):
        raise Fault(Cause.BAD_REQUEST, "a trajectory id must be 1 to 200 printable ASCII characters")
    return given
