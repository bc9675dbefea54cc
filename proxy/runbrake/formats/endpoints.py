"""How a format declares the routes that it reads. `routes` matches requests against them."""

from enum import Enum, auto
from typing import NamedTuple


class Kind(Enum):
    """What a request to a model provider does, as far as limits are concerned."""

    STEP = auto()
    COMPACTION = auto()
    EMBEDDING = auto()
    TOKEN_COUNT = auto()
    FREE = auto()
    UNREADABLE_STEP = auto()
    """A model answers, and may call tools, in a form that runbrake cannot read."""
    UNMETERED = auto()
    """Any other request that may cost money."""


class Endpoint(NamedTuple):
    """One route of a format. Servers put any prefix before it, so it is known by how its path ends."""

    ending: str
    """The end of the path, in lower case."""
    kind: Kind
    streams: bool = False
    """The path itself asks for a stream."""
    own_upstream_only: bool = False
    """Other APIs have paths that end in the same way, so it counts only on an upstream of the format's own kind."""
    after: str = ""
    """Other APIs have paths that end in the same way, so it counts only if the path also holds this."""
