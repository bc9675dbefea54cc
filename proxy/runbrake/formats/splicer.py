"""The interface of a format's streams: what passes at once, what is held, and how several streams become one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import NamedTuple

from runbrake.core.faults import Fault
from runbrake.formats import strict
from runbrake.formats.documents import Json, loads_object
from runbrake.formats.framing import sse
from runbrake.formats.reply import Reply


class StreamRules(NamedTuple):
    """What a splicer must keep back from the client."""

    must_hold: Callable[[str], bool]
    """Says whether a call with this name must be held until it is judged."""
    holds_all: bool = False
    """Nothing passes before `deliver`, and nothing of a round that is withheld."""
    strict: bool = False
    """A limit depends on the calls in the stream, so `feed` raises a Fault for an event that it cannot account for."""


def with_details_inside(document: Json) -> Json:
    """Copy runbrake's details into `error`, which is all that the openai SDK keeps of an error event."""
    if "runbrake" not in document:
        return document
    return document | {"error": document["error"] | {"runbrake": document["runbrake"]}}


class Splicer(ABC):
    """Turns one or more upstream streams into the one stream that the client sees.

    Each upstream stream is a round. `feed` returns what may pass at once, and keeps back the rest: everything from a
    held call onwards, and always the closing events. The round then ends with `deliver` or `withhold`.
    """

    def __init__(self, rules: StreamRules) -> None:
        self.must_hold = rules.must_hold
        self.holds_all = rules.holds_all
        self.strict = rules.strict
        self.round = 0
        self.earlier_output = 0
        """The output tokens of the rounds that were withheld."""
        self.upstream_error = False
        """The upstream sent its own error event, which has been passed on."""
        self._is_unreadable = False

    @property
    @abstractmethod
    def holding(self) -> bool:
        """Say whether any event is being kept back."""

    @property
    def is_named(self) -> bool:
        """Say whether the client has been told a reply's id, which it will then go on from."""
        return True

    def feed(self, event: sse.Event) -> bytes:
        """Take in the upstream's next event, and return what the client may have now."""
        if not self.strict:
            return self._take(event, loads_object(event.data) if event.data else None)
        try:
            event, document = strict.read_event(event)
            if document:
                self._check(document)
            return self._take(event, document)
        except Fault:
            self._is_unreadable = True
            raise

    def reply(self) -> Reply:
        """Return the round so far. One that could not be read has not ended, so it is never delivered."""
        reply = self._reply()
        if self._is_unreadable:
            reply.ended = False
        return reply

    @abstractmethod
    def deliver(self, refused: Collection[int]) -> bytes:
        """Return all that was kept back, less the calls at these positions among the reply's calls."""

    def withhold(self, output: int) -> bytes:
        """Return what was kept back, less every call and the closing events, and start the next round."""
        passed = b"" if self.holds_all else self._withhold()
        self.earlier_output += output
        self.round += 1
        self._start_round()
        return passed

    def keep_alive(self) -> bytes:
        """Return something that the client ignores, but that keeps it from timing out."""
        return sse.KEEP_ALIVE

    def remark(self, text: str) -> bytes:
        """Return a comment, which stands in for a header once the stream has begun."""
        return b": %s\n\n" % text.encode()

    def error_event(self, document: Json) -> bytes:
        """Encode an error document as the event that makes this format's clients raise it."""
        return sse.encode(with_details_inside(document))

    # What each format fills in

    @abstractmethod
    def _start_round(self) -> None:
        """Forget the last round's reply."""

    @abstractmethod
    def _check(self, document: Json) -> None:
        """Raise a Fault if a client could find a call in this event that `_take` would miss. Only `strict` asks."""

    @abstractmethod
    def _take(self, event: sse.Event, document: Json | None) -> bytes:
        """Add the event to the reply, and either queue it or return what may pass."""

    @abstractmethod
    def _reply(self) -> Reply:
        """Put the round's events together."""

    @abstractmethod
    def _withhold(self) -> bytes:
        """Empty the queue, and return it without its calls and its closing events."""
