"""Checks JMESPath when the config is read. The library finds a wrong function only when data reaches it."""

from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions

from runbrake.config.values import suggestion


def checked(text: str) -> str:
    """Return the expression as it is, or raise ValueError with what is wrong with it."""
    try:
        _check_functions(jmespath.compile(text).parsed)
    except (JMESPathError, RecursionError) as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise ValueError(f"not a JMESPath expression: {reason}") from None
    return text


def _check_functions(node: Any) -> None:
    # The children of a slice are plain numbers.
    if not isinstance(node, dict):
        return
    if node["type"] == "function_expression":
        _check_call(node["value"], len(node["children"]))
    for child in node["children"]:
        _check_functions(child)


def _check_call(name: str, given: int) -> None:
    known = Functions.FUNCTION_TABLE
    if name not in known:
        raise ValueError(f"JMESPath has no function {name!r}; {suggestion(name, list(known))}")
    wanted = known[name]["signature"]
    has_too_many = given > len(wanted) and not wanted[-1].get("variadic")
    if given < len(wanted) or has_too_many:
        raise ValueError(f"the JMESPath function {name!r} takes {len(wanted)} arguments, not {given}")
