"""What can happen to an exchange. The typed result of each decision that it asked for comes back as an input too."""

from collections.abc import Mapping

from msgspec import Struct

from runbrake.core import endpoint
from runbrake.core.critique import Review
from runbrake.core.faults import Fault
from runbrake.formats.reply import Reply


class Input(Struct, frozen=True):
    pass


class RequestRead(Input, frozen=True):
    """The agent's request has arrived whole. Every exchange starts with this."""


class WaitEnded(Input, frozen=True):
    """A `Wait` or a `Sleep` is over."""

    queue_is_full: bool = False


class TokensCounted(Input, frozen=True):
    body: bytes
    """The provider's answer, or nothing if it failed."""


class RequestSent(Input, frozen=True):
    """The request has begun to leave, so it may be billed. This needs no answer, and may come during a command."""


class ResponseStarted(Input, frozen=True):
    """The upstream has sent its status and headers."""

    status: int
    headers: Mapping[str, str] = {}
    """The headers that may go on to the agent."""
    is_event_stream: bool = False
    retry_after: float | None = None


class ChunkReceived(Input, frozen=True):
    data: bytes


class StreamEnded(Input, frozen=True):
    pass


class BodyReceived(Input, frozen=True):
    data: bytes


class ReplyReceived(Input, frozen=True):
    """A model's reply that needs no parsing, since it comes from a recording."""

    reply: Reply


class ResultReceived(Input, frozen=True):
    """A tool endpoint has answered."""

    result: endpoint.Result


class UpstreamFailed(Input, frozen=True):
    """The upstream could not be reached, fell silent or broke off."""

    fault: Fault
    never_arrived: bool = False
    """An earlier try may have set out, but the upstream has read none."""


class CriticAnswered(Input, frozen=True):
    review: Review | None
    """A recording that was made without a critic has none."""


class Failed(Input, frozen=True):
    """A command could not be carried out: a decision raised a Fault, the store is down, or runbrake has a bug."""

    fault: Fault
    in_doubt: Input | None = None
    """The result of a decision that may have been stored, although the store did not say so."""


class TimerFired(Input, frozen=True):
    """The deadline has passed, or an operator has killed the trajectory. The state tells which."""

    seconds: float = 0
    """The time that was allowed."""


class ClientLeft(Input, frozen=True):
    pass


class ClientMayReturn(Input, frozen=True):
    """This stands for `ClientLeft` in a call that outlasts its client. Like `RequestSent`, it needs no answer."""
