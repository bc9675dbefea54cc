"""The few format-neutral types that the wire formats and the core share."""

import hashlib
import json
import re
from enum import StrEnum
from functools import cached_property
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

MAX_NAME = 128
MAX_EXCERPT = 600
_CLIENT_PREFIX = re.compile(r"mcp__.+?__(?=.)")


class Outcome(StrEnum):
    COMPLETED = "completed"
    NEEDS_INPUT = "needs_input"
    GAVE_UP = "gave_up"
    ABANDONED = "abandoned"
    STEP_LIMIT = "step_limit"
    TIME_LIMIT = "time_limit"
    TOKEN_LIMIT = "token_limit"
    COST_LIMIT = "cost_limit"
    SHARED_BUDGET = "shared_budget"
    REFUSAL_LIMIT = "refusal_limit"
    RETRY_LIMIT = "retry_limit"
    TOOL_FAILED = "tool_failed"
    REPEATED_CALL = "repeated_call"
    NO_PROGRESS = "no_progress"
    UNKNOWN_TOOL = "unknown_tool"
    CRITIQUE_FAILED = "critique_failed"
    KILLED = "killed"


class Code(StrEnum):
    """What a notice or an observation starts with."""

    BUDGET_EXCEEDED = "budget_exceeded"
    REPEATED_CALL = "repeated_call"
    NO_PROGRESS = "no_progress"
    TOOL_FAILED = "tool_failed"
    UNKNOWN_TOOL = "unknown_tool"
    CRITIQUE_FAILED = "critique_failed"
    WRAP_UP = "wrap_up"


class Finding(NamedTuple):
    """What one rule has against a call."""

    action: Literal["notice", "wait", "refuse", "stop"]
    """`wait` is for a call that only the holds of other calls keep out."""
    code: Code
    reason: str
    limit: int = 0
    used: int = 0


class Usage(Struct, frozen=True, omit_defaults=True):
    """Tokens of one model call. `input` includes cache reads and writes, and `output` includes reasoning."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    """Of `cache_write`. The next three are likewise parts of `input` and `output`, with rates of their own."""
    audio_input: int = 0
    audio_output: int = 0
    reasoning: int = 0
    searches: int = 0
    file_searches: int = 0

    @property
    def tokens(self) -> int:
        return self.input + self.output

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(sum, zip(astuple(self), astuple(other), strict=True)))


class Call(Struct, frozen=True, dict=True):
    """One use of a tool. `arguments` is in a normal form, so that equal arguments are equal text."""

    id: str
    name: str
    arguments: str

    @cached_property
    def tool(self) -> str:
        name = self.name[: 2 * MAX_NAME]
        prefix = _CLIENT_PREFIX.match(name)
        return clean(name[prefix.end() if prefix else 0 :][:MAX_NAME])

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.tool, self.arguments)


def digest(*parts: str | bytes | memoryview) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        data = part.encode("utf-8", "surrogatepass") if isinstance(part, str) else part
        hasher.update(b"%d:" % len(data))
        hasher.update(data)
    return hasher.hexdigest()[:24]


def stored_key(fields: tuple[object, ...]) -> str:
    """The one spelling under which the books file a counter or a ledger row."""
    return json.dumps(fields, separators=(",", ":"), sort_keys=True)


def clean(text: str) -> str:
    """Text that can be stored: JSON from outside may hold half a surrogate pair."""
    return text.encode("utf-8", "replace").decode()


def excerpt(text: str) -> str:
    if len(text) > MAX_EXCERPT:
        text = f"{text[:MAX_EXCERPT]} [cut]"
    return clean(text)
