"""Words the amounts of a grant. It imports nothing heavy, since commands that only talk to the API use it too."""

from collections.abc import Mapping
from typing import Any


def in_words(granted: Mapping[str, Any], currency: str = "") -> str:
    """Write the body of a grant, such as `steps 10, cost 2 USD, calls of deploy 1`."""
    parts = []
    for key, value in granted.items():
        if key == "tools":
            parts += [f"calls of {tool} {count}" for tool, count in value.items()]
        elif key == "rules":
            parts += [f"calls under the rule {rule} {count}" for rule, count in value.items()]
        elif key == "cost":
            parts.append(f"cost {value} {currency}".rstrip())
        else:
            parts.append(f"{key} {value}")
    return ", ".join(parts)
