"""How an exchange can end. Whoever started it turns the ending into a response, a review or a verdict."""

from msgspec import Struct

from runbrake.config.policy import Policy
from runbrake.core.events import Stopped
from runbrake.core.faults import Fault
from runbrake.core.types import Code
from runbrake.engine.inputs import ResponseStarted
from runbrake.formats.reply import Reply


class WholeReply(Struct, frozen=True):
    """The model's reply is ready to be sent whole."""

    head: ResponseStarted
    body: bytes
    reply: Reply


class Complete(Struct, frozen=True):
    """Nothing is left to tell the agent: its stream has been written, or its tool has answered."""


class NoReply(Struct, frozen=True):
    """The upstream sent something other than a reply, such as an error or a redirect. It goes to the agent as it is."""

    head: ResponseStarted
    body: bytes


class TimedOut(Struct, frozen=True):
    """A model call passed its deadline, and no limit of the policy was the cause."""


class Abandoned(Struct, frozen=True):
    """The client has left."""


class Forward(Struct, frozen=True):
    """A tool call is granted. Its exchange goes on when it is told what became of the call."""

    policy: Policy
    notice: str
    seconds: float | None
    """How long the call may take."""


class Refused(Struct, frozen=True):
    """A tool call was not run, or was cut off. The agent gets the observation in place of a result."""

    code: Code
    observation: str
    guardrail: str = ""


Ending = WholeReply | Complete | NoReply | TimedOut | Abandoned | Forward | Refused | Stopped | Fault
