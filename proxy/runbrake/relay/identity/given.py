"""The trajectory id that a request is given on purpose: in the configured header, or in its path."""

import re

from multidict import CIMultiDictProxy

from runbrake.core.faults import Cause, Fault
from runbrake.core.types import IdentifiedBy
from runbrake.relay.upstream import target

_ID = re.compile(r"[!-~]([ -~]{0,198}[!-~])?")


def trajectory_id(header: str, headers: CIMultiDictProxy[str], raw_path: str) -> tuple[str, IdentifiedBy] | None:
    """Return the id in the header or, failing that, the one in the path, and which of the two it is."""
    in_header = only_value(header, headers)
    if in_header is not None:
        return checked_id(in_header), IdentifiedBy.HEADER
    in_path = target.id_in_path(raw_path)
    if in_path is not None:
        return checked_id(in_path), IdentifiedBy.PATH
    return None


def is_an_id(text: str) -> bool:
    # An id is a segment of the API's paths, where these two would not survive.
    return _ID.fullmatch(text) is not None and text not in (".", "..")


def only_value(header: str, headers: CIMultiDictProxy[str]) -> str | None:
    values = set(headers.getall(header, ()))
    if len(values) > 1:
        raise Fault(Cause.BAD_REQUEST, f"the request has several {header} headers that differ")
    return values.pop() if values else None


def checked_id(given: str) -> str:
    if not is_an_id(given):
        raise Fault(Cause.BAD_REQUEST, "a trajectory id must be 1 to 200 printable ASCII characters")
    return given
