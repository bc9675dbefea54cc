"""What an exchange can ask its driver to do.

The driver carries out a list of commands in order, until one is answered by an input. The rest of the list is dropped.
"""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import ClassVar, Protocol

from msgspec import Struct

from runbrake.config.policy import Policy
from runbrake.core.critique import Review
from runbrake.core.transaction import Transaction
from runbrake.core.types import Call, Outcome
from runbrake.engine.additions import Lesson
from runbrake.engine.endings import Ending
from runbrake.engine.inputs import Input, ResponseStarted
from runbrake.formats.splicer import Splicer
from runbrake.history.edits import Round
from runbrake.history.lineage import Delivered

Decision = Callable[[Transaction], Input]
"""A function of the trajectory's state and the time. It may be run several times, so it only adds events."""


class OnInterrupt(Enum):
    """What becomes of a command when the client leaves or the timer fires. The exchange is then told of that."""

    RUN = auto()
    """It is carried out all the same."""
    SKIP = auto()
    """It is not started, but one that has started is carried out."""
    CANCEL = auto()
    """It is not started, and one that has started is cut off."""


class Command(Struct, frozen=True):
    on_interrupt: ClassVar[OnInterrupt] = OnInterrupt.RUN


class _Cancellable(Command, frozen=True):
    on_interrupt = OnInterrupt.CANCEL


# The store


class Decide(Command, frozen=True):
    """Make a decision, and store its events. It is answered by the decision's result, or by `Failed`."""

    on_interrupt = OnInterrupt.SKIP

    decision: Decision
    is_paid_for: bool = False
    """The decision is about a reply that has been paid for. If the store is down, it is made now and stored later."""
    reads_budgets: bool = True
    """The decision must see the shared budgets."""


class Settle(Command, frozen=True):
    """Like `Decide`, for what has already happened, so neither an interruption nor a store that is down prevents it.

    The decision does not see the shared budgets.
    """

    decision: Decision


class AddEvents(Command, frozen=True):
    """Like `Settle`, for a decision that has no result."""

    decision: Callable[[Transaction], None]
    in_background: bool = False


class LoadPrices(Command, frozen=True):
    """Get ready to price these models, since the decision that follows cannot wait for that."""

    models: Sequence[str]


class KeepLease(Command, frozen=True):
    """Renew this call's lease until the exchange ends, in place of any earlier call's."""

    step: str
    seconds: float


class DropLease(Command, frozen=True):
    """Stop renewing the lease, since its call is settled and the exchange may go on for long."""


# Time


class SetDeadline(Command, frozen=True):
    """Send `TimerFired` after this time, or when the trajectory is killed. With no time, drop the deadline."""

    seconds: float | None
    most: float | None = None
    """If `duration` has been raised or has stood still by then, the deadline moves. It never passes this time."""


class Wait(_Cancellable, frozen=True):
    """Give the calls in flight some time to settle, in turn with others that wait. `WaitEnded` answers it."""


class Sleep(_Cancellable, frozen=True):
    """Do nothing for this time. `WaitEnded` answers it."""

    seconds: float


class AwaitPerson(_Cancellable, frozen=True):
    """Do nothing until there may be news of the trajectory, or for this time. `WaitEnded` or `Failed` answers it."""

    seconds: float
    held_bytes: int = 0
    """The size of a reply that waits too."""


# The upstream


class CountTokens(_Cancellable, frozen=True):
    """Ask the provider's token counter, at this path. `TokensCounted` answers it."""

    path: str
    body: bytes


class SendUpstream(_Cancellable, frozen=True):
    """Send the request to the model. `ResponseStarted` or `UpstreamFailed` answers it."""

    body: bytes | None
    """The edited body, or None to send the agent's bytes as they came."""
    cap: int | None = None
    """The output cap that runbrake has put in that body."""


class ReadChunk(_Cancellable, frozen=True):
    """Read the first bytes of the response. `ChunkReceived`, `StreamEnded` or `UpstreamFailed` answers it."""


class Stream(Protocol):
    @property
    def has_upstream_error(self) -> bool:
        """Whether the upstream has sent an error event. What `feed` returned last may then quote the sidecar's key."""

    @property
    def is_cut(self) -> bool:
        """Whether the reply has degenerated, so that no more of it is to be read."""

    def feed(self, chunk: bytes) -> bytes:
        """Take in the upstream's next bytes, and return what the agent may have now."""


class RelayStream(_Cancellable, frozen=True):
    """Feed each chunk of the response to the stream, and write what that returns, until the end.

    No chunk changes the phase, so this one command spares each of them a trip through the exchange. `StreamEnded` or
    `UpstreamFailed` answers it, or `ClientLeft` if a write fails. A stream that is cut has ended.
    """

    stream: Stream


class ReadBody(_Cancellable, frozen=True):
    """Read the response to its end. `BodyReceived` or `UpstreamFailed` answers it."""

    start: bytes = b""
    """What has been read of it already."""


class Remember(Command, frozen=True):
    """Tell the exchanges that follow what this upstream has made of runbrake's additions."""

    lesson: Lesson


class CloseUpstream(Command, frozen=True):
    """Drop the response, so that the model stops writing."""


class AskCritic(_Cancellable, frozen=True):
    """Have a critic read the draft, in an exchange of its own. `CriticAnswered` or `Failed` answers it."""

    policy: Policy
    draft: str
    withheld: Sequence[Round]


class AskCriticLater(Command, frozen=True):
    """Ask a critic in the background, and record its review with `note`."""

    question: AskCritic
    note: Callable[[Transaction, Review], None]


# The agent


class Labels(Struct, frozen=True):
    """What a response tells the agent beside the model's reply."""

    outcome: Outcome | None = None
    """The reply is a wrap-up, a draft that the critic failed, or an answer that has degenerated."""
    ending: Outcome | None = None
    critique: str | None = None


class StartStream(Command, frozen=True):
    """Make the response a stream, unless it has begun as one. Nothing is sent before the first write.

    From here on, the driver fills each silence with what the exchange's `keep_alive` returns.
    """

    head: ResponseStarted
    labels: Labels
    splicer: Splicer
    """It knows how to put an error or a remark into this stream."""


class WriteToClient(Command, frozen=True):
    """Write to the stream. An interruption ends only the wait for a slow client, so a `Settle` after it still runs."""

    data: bytes
    is_error: bool = False
    """The data holds the upstream's own error, which may quote the sidecar's key."""


class Label(Command, frozen=True):
    """Put the labels in the response's headers or, if a stream has begun, in remarks."""

    labels: Labels


class OfferTurn(Command, frozen=True):
    """Let inference find this trajectory from a request that continues the turn, or that runs one of its calls."""

    turn: Delivered
    granted: Sequence[Call]


class OfferRetry(Command, frozen=True):
    """Let inference find this trajectory if the same request comes again."""


class OfferRestart(Command, frozen=True):
    """Let inference find this trajectory if the agent answers its stop by starting the conversation again."""

    conversation: str


class Finish(Command, frozen=True):
    """Stop driving, and return the ending."""

    ending: Ending
