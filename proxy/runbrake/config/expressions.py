"""JMESPath, checked when the config is read. The library itself finds a wrong function only when data reaches it."""

from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions

from runbrake.config.values import suggestion


def checked(text: str) -> str:
    try:
        _check_functions(jmespath.compile(text).parsed)
    except (JMESPathError, RecursionError) as error:
        raise ValueError(f"not a JMESPath expression: {str(error).splitlines()[0].rstrip(':')}") from None
    return text


def _check_functions(node: Any) -> None:
    if not isinstance(node, dict):
        return
    if node["type"] == "function_expression":
        name, given, table = node["value"], len(node["children"]), Functions.FUNCTION_TABLE
        if name not in table:
            raise ValueError(f"JMESPath has no function {name!r}; {suggestion(name, list(table))}")
        wanted = table[name]["signature"]
        if given < len(wanted) or (given > len(wanted) and not wanted[-1].get("variadic")):
            raise ValueError(f"the JMESPath function {name!r} takes {len(wanted)} arguments, not {given}")
    for child in node["children"]:
        _check_functions(child)
