"""The parent that a request names for its trajectory: in the configured header, in its path, or as opencode does."""

from multidict import CIMultiDictProxy

from runbrake.core.faults import Fault
from runbrake.relay.identity import clients, given

_OPENCODE_PARENT = "x-opencode-parent-session-id"


def named(header: str, headers: CIMultiDictProxy[str], in_path: str | None, trajectory: str) -> str | None:
    """Return the parent's id, if the request names one."""
    # A template that sets the header for every agent leaves it empty for the root.
    found = given.only_value(header, headers) or in_path
    # If the run has been given an id, all of opencode's sessions are that one trajectory, and its own ids name none.
    if found is None and headers.get(clients.OPENCODE_RUN_HEADER) == trajectory:
        found = headers.get(_OPENCODE_PARENT) or None
    if found is None:
        return None
    try:
        return given.checked_id(found)
    except Fault as fault:
        raise Fault(fault.cause, f"the parent's id will not do: {fault.problem}") from None
