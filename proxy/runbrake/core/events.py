"""All that can happen to a trajectory. These shapes are the stored format: add to them, never change them."""

from typing import Literal

from msgspec import Struct

from runbrake.core.loops.sketches import CallSketch, ResultSketch
from runbrake.core.types import Code, Outcome, Usage

FORMAT = 1
Purpose = Literal["", "critic", "wrap_up"]
OUTAGE = "outage"
REPLY_MARK = "reply "
"""Starts a mark that stands for a request and its reply together."""


class _Event(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="type"):
    pass


class Opened(_Event, frozen=True, tag="opened"):
    """The first request matched a policy. It recurs if that policy has since left the config."""

    policy: str
    labels: dict[str, str]
    keep: float = 0
    """No process shortens it, whatever its own config says."""


class StepAdmitted(_Event, frozen=True, tag="step_admitted"):
    step: str
    model: str
    is_step: bool = True
    """False for a call that is metered and not counted, such as an embedding."""
    reask: bool = False
    hold: Usage = Usage()
    """The most that the call can use. Under no ceiling, an estimate of its input."""
    hold_cost: int = 0
    lease: float = 0
    """Seconds after which, unless it is renewed, any process may charge the hold."""
    budgets: tuple[str, ...] = ()
    """The counters of the shared budgets that it spends from."""
    upstream: str = ""
    request: str = ""
    purpose: Purpose = ""
    kept: int = 0
    """Of the cost limit, for a wrap-up."""


class LeaseRenewed(_Event, frozen=True, tag="lease_renewed"):
    step: str


class StepSettled(_Event, frozen=True, tag="step_settled"):
    step: str
    usage: Usage = Usage()
    cost: int = 0
    estimated: bool = False
    failed: bool = False
    """It failed before any output, so it was no step."""
    lapsed: bool = False
    """Its lease ran out, and its hold was charged. Its own process may yet correct that."""
    model: str = ""
    budgets: tuple[str, ...] = ()
    marks: tuple[str, ...] = ()
    """Checksums of the request's prefixes: a later request that starts with one has a known count up to there."""
    upstream: Literal["", "answered", "failed", "left"] = ""
    """`left` is for a client that gave up before any output."""
    retry_after: float | None = None
    """Of a 429."""


class Overshot(_Event, frozen=True, tag="overshot"):
    """Something that could not be known beforehand took the trajectory past a ceiling."""

    limit: str
    by: int | str


class Answered(_Event, frozen=True, tag="answered"):
    outcome: Outcome = Outcome.COMPLETED


class Critiqued(_Event, frozen=True, tag="critiqued"):
    verdict: Literal["pass", "fail", "error"]
    reasons: tuple[str, ...] = ()
    revises: bool = False
    """The draft goes back to the model, with one more step."""


class Exhibit(Struct, frozen=True, array_like=True):
    """One part of a conversation, as a critic reads it."""

    kind: Literal["instructions", "user", "earlier_answer", "call", "observation"]
    text: str


class Witnessed(_Event, frozen=True, tag="witnessed"):
    """Where the provider keeps the history, a critic has only this to read."""

    reply: str
    parent: str
    exhibits: tuple[Exhibit, ...]


class Shadowed(_Event, frozen=True, tag="shadowed"):
    """What a policy or a budget in shadow mode would have done."""

    action: Literal["notice", "refuse", "stop"]
    code: str
    evidence: str
    tool: str = ""
    counts: bool = False
    """Towards `refusals`."""


class Graded(_Event, frozen=True, tag="graded"):
    """A later ground truth."""

    success: bool
    note: str = ""


class Reported(_Event, frozen=True, tag="reported"):
    """Some process has put the trajectory in the metrics of a scrape, so no other may."""


class Transcribed(_Event, frozen=True, tag="transcribed"):
    """Under `transcripts: true`: the main agent's next messages, as a JSON list in Chat Completions form."""

    messages: str


class Resumed(_Event, frozen=True, tag="resumed"):
    note: str = ""


class Replied(_Event, frozen=True, tag="replied"):
    """A reply with no call. The loop rules take it for a call, and the next user message for its result."""

    key: str
    fingerprint: str
    sketch: CallSketch
    agent: str = ""
    notice: str = ""
    evidence: str = ""


class _Attempt(_Event, frozen=True, kw_only=True):
    tool: str
    fingerprint: str
    at_endpoint: bool = False
    agent: str = ""
    """The sub-agent that asked, if its client names it."""
    arguments: str = ""
    sketch: CallSketch | None = None
    exempt: bool = False
    """From `no_progress`."""
    evidence: str = ""
    """Why it got a notice or a refusal."""


class CallGranted(_Attempt, frozen=True, tag="call_granted"):
    grant: str
    cost: int = 0
    call_id: str = ""
    request: str = ""
    """A digest of the model request whose reply asked for the call."""
    notice: str = ""
    recounted: bool = False
    """It was released as lost, and then its result came."""
    estimated: bool = False
    """`cost` is the most that the call may cost, and not a price."""
    budgets: tuple[str, ...] = ()

    @property
    def is_a_hold(self) -> bool:
        """It leaves at once, and its tool may report what it really cost."""
        return self.estimated and self.at_endpoint


class CallRefused(_Attempt, frozen=True, tag="call_refused"):
    code: Code
    observation: str = ""
    counts: bool = True
    """Towards `refusals`, where all the calls of one step count once."""


class CallClaimed(_Event, frozen=True, tag="call_claimed"):
    """A call that already has a grant arrived at a tool endpoint."""

    grant: str
    withdrawn: bool = False
    """It did not run after all, so the grant waits for it to come again."""


class HoldCharged(_Event, frozen=True, tag="hold_charged"):
    """A call with no price has run for long, or its process has died. Its most now counts as spent."""

    grant: str


class CallSettled(_Event, frozen=True, tag="call_settled"):
    """A tool endpoint answered, or failed to."""

    grant: str
    tool: str
    fingerprint: str
    correction: int = 0
    """The call's real cost, less what its grant was charged."""
    reported: bool = False
    too_dear: int = 0
    """The real cost, if that was above `cost_per_call`. It closes the tool."""
    result: str = ""
    failed: bool = False
    paused: bool = False
    """The tool asked for more input, and the same call will come again."""
    sketch: ResultSketch | None = None
    cause: str = ""
    """For `retries`: equal for failures that are alike. It is `OUTAGE` if the server itself failed."""
    retry_after: float | None = None


class ResultsSeen(_Event, frozen=True, tag="results_seen"):
    """A model request holds the results of these grants, so they have run."""

    grants: list[str]
    results: dict[str, str] | None = None
    """By grant, where no later request will show them."""
    sketches: dict[str, ResultSketch] | None = None


class GrantsReleased(_Event, frozen=True, tag="grants_released"):
    """The reply that held these grants never reached the agent."""

    grants: list[str]
    request: str = ""
    refused: bool = False
    """It did reach the agent, and a tool endpoint is about to refuse the call."""


class Anchor(Struct, frozen=True):
    """Where a delivered turn stands in the agent's history."""

    turn: str
    previous: str
    occurrence: int


class HistoryEdited(_Event, frozen=True, tag="history_edited"):
    """How a turn that the agent saw differs from what the model wrote and read. Messages are JSON text."""

    anchor: Anchor
    position: int
    hidden: tuple[str, ...] = ()
    """Messages that come before the turn, and that the agent never saw."""
    turn: str = ""
    """The turn as the model wrote it, if the agent saw something else."""
    observations: dict[int, str] | None = None
    """By the call's place in the turn as the model wrote it; `notices` likewise."""
    notices: dict[int, str] | None = None
    after: str = ""
    """A notice for the user message that follows, where calls are text."""
    name: str = ""
    """Finds the turn even if the message before it has changed. Only a turn with unique call ids has one."""
    thinking: bool = False
    """The delivered turn had thinking, so an agent that sends it back without any has dropped it."""

    @property
    def is_empty(self) -> bool:
        return not (self.turn or self.notices or self.after)


class Chained(_Event, frozen=True, tag="chained"):
    """The same edit, for a request that names this reply and leaves the history to the provider."""

    seen: str
    upstream: str
    """The id of the last upstream reply. The agent saw the first one's, if a stream was spliced."""
    calls: str
    observations: dict[int, str] | None = None
    notices: dict[int, str] | None = None
    after: str = ""


class Inserted(_Event, frozen=True, tag="inserted"):
    """Text for a scratchpad: at `offset`, if what precedes has the digest `prefix` and `before` follows."""

    offset: int
    prefix: str
    before: str
    text: str


class Cleaning(Struct, frozen=True, omit_defaults=True):
    """A tool's rules as they stood when its result first came. The result itself is not stored."""

    max_bytes: int | None = None
    keep: str | None = None
    traces: bool = False


class Amended(_Event, frozen=True, tag="amended"):
    """One of the agent's own messages, which the model reads with cleaned results or with a notice."""

    message: str
    position: int
    cleanings: dict[int, Cleaning] | None = None
    """By the result's place in the message."""
    notice: str = ""


class TurnDelivered(_Event, frozen=True, tag="turn_delivered"):
    """Where a turn should stand in the next request, and how many turns should precede it."""

    turn: str
    position: int
    depth: int


class Truncated(_Event, frozen=True, tag="truncated"):
    """The agent has dropped earlier turns, so this one stands further up."""

    turn: str
    position: int
    depth: int
    dropped: int


class UserSpoke(_Event, frozen=True, tag="user_spoke"):
    """Under `scope: turn`."""

    request: str
    afresh: bool = False


class Announced(_Event, frozen=True, tag="announced"):
    prompt: str
    """A digest of the first user message, which gains the text."""
    text: str


class Stopped(_Event, frozen=True, tag="stopped"):
    outcome: Outcome
    limit: int | float | str
    used: int | float | str
    reason: str
    until: float = 0
    """When it lifts at the latest, if it is a stop that lifts by itself."""
    reasons: tuple[str, ...] = ()
    """A critic's."""


class Lifted(_Event, frozen=True, tag="lifted"):
    pass


class Closed(_Event, frozen=True, tag="closed"):
    """No traffic for `trajectories.idle`."""


Event = (
    Opened
    | StepAdmitted
    | LeaseRenewed
    | StepSettled
    | Overshot
    | Answered
    | Critiqued
    | Witnessed
    | Shadowed
    | Graded
    | Reported
    | Transcribed
    | Resumed
    | Replied
    | CallGranted
    | CallRefused
    | CallClaimed
    | HoldCharged
    | CallSettled
    | ResultsSeen
    | GrantsReleased
    | HistoryEdited
    | Chained
    | Inserted
    | Amended
    | TurnDelivered
    | Truncated
    | UserSpoke
    | Announced
    | Stopped
    | Lifted
    | Closed
)


class Record(Struct, frozen=True):
    """The events of one decision. They are stored together or not at all."""

    format: int
    at: float
    events: list[Event]
    revision: str = ""
    """Of the config."""
