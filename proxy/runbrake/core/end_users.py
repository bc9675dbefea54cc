"""The end user that a request is for, by the name under which budgets and the ledger count it."""

import json
import re
from collections.abc import Iterable

from runbrake.core.accounting.budgets import is_usable
from runbrake.core.ancestry import Ancestry
from runbrake.core.state import State
from runbrake.core.types import digest

_LONGEST_COMPOSITE = 2000
_OLDER_CLAUDE_CODE = re.compile(r"user_([0-9a-f]+)_account_([0-9a-f-]*)_session_[0-9a-f-]+")


def named_in(fields: Iterable[object]) -> str:
    """Return the user in the first of a request's fields that has text or a number, or nothing if none has."""
    for value in fields:
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            continue
        name = _without_a_session(str(value).strip())
        if is_usable(name):
            return name
        if name:
            return disguised(name)
    return ""


def disguised(name: str) -> str:
    """Return a stand-in for a name that cannot be stored or shown. That user still has a budget of their own."""
    return f"digest:{digest(name)}"


def of_request(named: str, state: State, ancestry: Ancestry) -> str:
    """Return the user whom a request names, or else its trajectory's, or else that of the nearest ancestor with one."""
    names = (named, state.status.user, *(ancestor.user for ancestor in ancestry.ancestors))
    return next(filter(None, names), "")


def _without_a_session(name: str) -> str:
    """Claude Code puts its session's id in the name, which would give each session a fresh budget."""
    older = _OLDER_CLAUDE_CODE.fullmatch(name)
    if older:
        device, account = older.groups()
        return account or device

    if not name.startswith("{") or len(name) > _LONGEST_COMPOSITE:
        return name
    try:
        parts = json.loads(name)
    except (ValueError, RecursionError):
        return name
    if "session_id" not in parts:
        return name
    for key in ("account_uuid", "device_id"):
        if parts.get(key) and isinstance(parts[key], str):
            return str(parts[key])
    del parts["session_id"]
    return json.dumps(parts, sort_keys=True) if parts else ""
