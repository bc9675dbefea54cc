"""The typed results of an exchange's decisions. Each comes back to the exchange as an input, once it is stored."""

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from runbrake.config.policy import Policy
from runbrake.core.accounting.budgets import Counter
from runbrake.core.accounting.fitting import Allowance
from runbrake.core.calls import Verdict
from runbrake.core.events import RequestParked, StepAdmitted, Stopped
from runbrake.core.types import Outcome
from runbrake.engine.inputs import Input
from runbrake.formats.base import CostParams
from runbrake.formats.documents import Raw
from runbrake.history.edits import Round
from runbrake.history.lineage import Delivered
from runbrake.history.reading import Answer


class Intake(Struct, frozen=True):
    """What the first decision on a request found in it, and later ones need."""

    answers: Sequence[Answer] = ()
    """The calls of the last reply, with the results that the agent has sent back."""
    parent_results: Mapping[str, str] = {}
    """Where the provider keeps the history, a request holds results without their calls. They are by fingerprint."""
    conversation: str = ""
    is_main: bool = False
    """Only the main conversation's steps start a turn, answer the user, or get a wrap-up."""
    may_read_reasons: bool = True
    """The agent may be told why a critic failed an answer that an earlier request got."""
    offered: Collection[str] | None = None
    """The tools that the model may call, if they are known and the policy asks."""


class SizedPrompt(Protocol):
    """A request as the model will read it. `history.prompt.Prompt` is one, and a recorded step has another."""

    changes: dict[str, Raw]
    messages: list[Raw]

    @property
    def rough(self) -> int: ...
    def bound(self, counts: Mapping[str, int], cost_params: CostParams, /) -> tuple[int, int]: ...
    def hosted_input(self) -> int: ...
    def estimate(self, counts: Mapping[str, int], cost_params: CostParams, /) -> int: ...
    def checksums(self, reply_id: str, /) -> tuple[str, ...]: ...


class Admitted(Input, frozen=True):
    """A model call may leave. Under a ceiling, the most that it can use is held."""

    intake: Intake
    policy: Policy
    event: StepAdmitted
    prompt: SizedPrompt
    allowance: Allowance
    allowance_in_shadow: Allowance | None
    counted: int | None
    """The input tokens, if they had to be counted first."""
    seconds_left: float | None
    may_meet_a_ceiling: bool
    """A ceiling on money could refuse any call in the reply, even one of a tool that has no price."""
    counters: tuple[Counter, ...] = ()
    """Those of the shared budgets that apply to the request."""
    may_be_parked: bool = False
    """The reply may come to wait for a person, so its bytes must be kept."""


class NeedsTokenCount(Input, frozen=True):
    """The bound on the input is too loose to decide by."""

    intake: Intake
    prompt: SizedPrompt
    estimate: int
    """The count to go by if the provider gives none."""


class MustWaitForHolds(Input, frozen=True):
    """The call would fit, but for what calls in flight may still spend."""

    intake: Intake | None = None


class MustWaitForPerson(Input, frozen=True):
    """The request cannot go on until a person has decided on each of `pendings`."""

    pendings: tuple[str, ...]
    seconds: float
    """After this time the wait may end by itself."""
    intake: Intake | None = None
    reviewed: Outcome | None = None
    """What a critic has made of the reply that waits. It is recorded, so the critic is not asked again."""


class WaitIsOver(Input, frozen=True):
    """A person has decided, the time is up, or the run is stopped. The next decision finds out which."""

    policy: Policy


class Unparked(Input, frozen=True):
    """The request has been sent before, and goes on from where it was waiting."""

    intake: Intake
    parked: RequestParked
    admitted: Admitted | None
    """The call whose reply is held, if there is one. It has been settled."""


class Halted(Input, frozen=True):
    """The request has met a stop."""

    stop: Stopped
    is_new: bool
    """It was this decision that recorded the stop."""
    wrap_up_is_due: bool
    intake: Intake | None = None


class Settled(Input, frozen=True):
    """A call is charged, and that is all that the decision did."""


class NoStop(Input, frozen=True):
    """A call was cut by its own timeout, and not by `duration` or an operator."""


class Deliver(Input, frozen=True):
    """The reply may go to the agent, less any calls that are refused."""

    round: Round
    seen: Delivered | None = None
    """The turn as the agent will have it, unless no agent gets it."""
    ending: Outcome | None = None
    shadow_has_stopped: bool = False


class AskAgain(Input, frozen=True):
    """The round is withheld, though its text may have been streamed. The model is to read why, and to answer anew."""

    round: Round


class NothingToDeliver(Input, frozen=True):
    """A wrap-up is charged, and holds no text that the agent may be given."""


class CallJudged(Input, frozen=True):
    """A call at a tool endpoint is granted or refused."""

    policy: Policy
    verdict: Verdict
    claimed: bool
    """The call had its grant already, from the reply that asked for it."""
    seconds: float | None
