"""What a model format must do with its streams."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import NamedTuple

from runbrake.formats.documents import Json
from runbrake.formats.framing import sse
from runbrake.formats.reply import Reply


class StreamRules(NamedTuple):
    """What a splicer must keep back from the client."""

    holds: Callable[[str], bool]
    """Says whether a call with this name must be held until it is judged."""
    holds_all: bool = False
    """Nothing passes before `deliver`, and nothing of a round that is withheld."""
    strict: bool = False
    """A limit depends on the calls in the stream, so `feed` raises a Fault for an event that it cannot account for."""


def with_details_inside(document: Json) -> Json:
    """Of an error event, the openai SDK keeps only `error`."""
    if "runbrake" not in document:
        return document
    return document | {"error": document["error"] | {"runbrake": document["runbrake"]}}


class Splicer(ABC):
    """Turns one or more upstream streams into the one stream that the client sees.

    Each upstream stream is a round. `feed` returns what may pass at once, and keeps back the rest: everything from a
    held call onwards, and always the closing events. The round then ends with `deliver` or `withhold`.
    """

    def __init__(self, rules: StreamRules) -> None:
        self.holds, self.holds_all, self.strict = rules
        self.earlier_output = 0
        self.round = 0
        self.upstream_error = False
        """The upstream sent its own error event, which has been passed on."""

    @property
    @abstractmethod
    def holding(self) -> bool: ...

    @property
    def is_named(self) -> bool:
        """Whether the client has been told a reply's id, which it will then go on from."""
        return True

    @abstractmethod
    def feed(self, event: sse.Event) -> bytes: ...

    @abstractmethod
    def reply(self) -> Reply:
        """The round so far."""

    @abstractmethod
    def deliver(self, refused: Collection[int]) -> bytes:
        """All that was kept back, less the refused calls."""

    def withhold(self, output: int) -> bytes:
        """What was kept back, less every call and the closing events. Starts the next round."""
        passed = b"" if self.holds_all else self._withhold()
        self.earlier_output += output
        self.round += 1
        self._start_round()
        return passed

    @abstractmethod
    def _withhold(self) -> bytes: ...

    @abstractmethod
    def _start_round(self) -> None: ...

    def keep_alive(self) -> bytes:
        return b": keep-alive\n\n"

    def remark(self, text: str) -> bytes:
        """In place of a header, once the stream has begun."""
        return b": %s\n\n" % text.encode()

    def error_event(self, document: Json) -> bytes:
        return sse.encode(with_details_inside(document))
