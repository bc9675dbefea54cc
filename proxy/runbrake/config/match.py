"""The model of a `match`, which policies, guardrails and budgets share."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from pydantic import Field

from runbrake.config import globs
from runbrake.config.values import Model

_AS_LATIN_1 = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}


def _all_fit(patterns: Mapping[str, str], given: Mapping[str, str]) -> bool:
    return all(name in given and fnmatchcase(given[name], pattern) for name, pattern in patterns.items())


def _covers(wide: str, narrow: str | None) -> bool:
    """Say whether one pattern of a `match` is sure to fit whatever another fits. A missing pattern fits anything."""
    if narrow is None:
        return False
    if wide == narrow:
        return True
    # One glob can be matched against another as if it were a name, but only if `*` is the only wildcard in both.
    if globs.is_glob(narrow) and re.search(r"[?[]", wide + narrow):
        return False
    return fnmatchcase(narrow, wide)


class Match(Model):
    labels: dict[str, str] = Field(default_factory=dict)
    """Names and globs. Labels come from the operator."""
    headers: dict[str, str] = Field(default_factory=dict)
    """Names and globs. Headers come from the agent."""

    def fits(self, labels: Mapping[str, str], headers: Mapping[str, str]) -> bool:
        """Say whether a request fits. `headers` must look names up without regard to case."""
        return _all_fit(self.labels, labels) and _all_fit(self.headers, self._as_text(headers))

    def _as_text(self, headers: Mapping[str, str]) -> dict[str, str]:
        """Python's and Node's own HTTP clients send Latin-1, which arrives here as bytes that are not UTF-8."""
        return {name: headers[name].translate(_AS_LATIN_1) for name in self.headers if name in headers}

    def fits_labels(self, labels: Mapping[str, str]) -> bool:
        return _all_fit(self.labels, labels)

    def covers(self, other: "Match") -> bool:
        """Say whether every request that fits the other match is sure to fit this one."""
        other_headers = {name.lower(): pattern for name, pattern in other.headers.items()}
        pairs = [(pattern, other.labels.get(name)) for name, pattern in self.labels.items()]
        pairs += [(pattern, other_headers.get(name.lower())) for name, pattern in self.headers.items()]
        return all(_covers(wide, narrow) for wide, narrow in pairs)
