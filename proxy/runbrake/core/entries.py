"""The values in a state's tables. All are immutable, so a fork shares them."""

from typing import Literal, NamedTuple

from msgspec import Struct

from runbrake.core import events as ev


class LoopScope(NamedTuple):
    """Loops are judged for each sub-agent, and apart from the requests that its functions make."""

    agent: str
    at_endpoint: bool


class Place(NamedTuple):
    position: int
    depth: int


class Tally(NamedTuple):
    """A trajectory when it was first stopped or closed, which is how the metrics count it."""

    policy: str
    outcome: str
    steps: int
    tokens: int
    cost: int
    seconds: float


class ToolUse(Struct, frozen=True):
    calls: int = 0
    refused: int = 0
    cost: int = 0
    too_dear: int = 0
    errors: int = 0
    """Its latest results in a row that were marked as errors."""


class Grant(Struct, frozen=True):
    event: ev.CallGranted
    status: Literal["waiting", "running", "paused"]
    cost: int
    estimated: bool
    since: float
    rounds: int = 0
    held_until: float = 0
    """While set, the books have its cost as a hold, and not as spent."""
    failures: int = 0
    """Of its tool, when it left."""


class Flight(Struct, frozen=True):
    event: ev.StepAdmitted
    until: float
    failures: int = 0
    """Of its upstream, when it left."""


class Seen(Struct, frozen=True):
    attempts: int = 0
    result: str = ""
