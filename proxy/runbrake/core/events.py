"""All that can happen to a trajectory.

These shapes are the stored format, so a tag or a field is never renamed or removed. To add an event, declare its class
in this file, and set `skippable` or `min_format` in it. `core/records.py` stores it accordingly.
"""

from typing import ClassVar, Literal

from msgspec import Struct

from runbrake.core.loops.sketches import CallSketch, ResultSketch
from runbrake.core.types import NOTHING, Code, Outcome, Usage, Use

Purpose = Literal["", "critic", "wrap_up"]
Role = Literal["main", "sub_agent", "side"]
JoinedBy = Literal["first", "id", "continuation", "call_id", "argument", "quote", "handoff", "restart", "retry"]
"""How a request came to its trajectory: it opened it, named it, continued one of its replies, or had this evidence."""
PrefixChange = Literal["", "tools", "instructions", "history"]
"""The first part of a request that is not as it was in its conversation's previous one."""
OUTAGE = "outage"
REPLY_MARK = "reply "
"""The prefix of a checksum in `StepSettled.marks` that covers a request and its reply together."""


class Event(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="type"):
    """The base of every event. A field that is added later needs a default, and older releases ignore it."""

    skippable: ClassVar[bool] = False
    """Set this in a new event if a release that does not know it may serve the run as if it had not happened."""
    min_format: ClassVar[int] = 1
    """Set this to the next format in any other new event. Older releases then refuse the runs that have one."""


class StoredLimits(Struct, frozen=True, omit_defaults=True):
    """A policy's `limits`, `mode` and `scope`, for the sidecars whose config does not have that policy."""

    steps: int | None = None
    duration: float | None = None
    tokens: int | None = None
    cost: int | None = None
    output_tokens: int | None = None
    tool_calls: int | None = None
    retries: int | None = None
    refusals: int | None = None
    shadow: bool = False
    per_turn: bool = False
    warn_at: float | None = None
    pause: float | None = None
    """Under `on_limit: pause`, its timeout."""


class Payer(Struct, frozen=True):
    """Whose ledger a call goes to, if it came through a sidecar with other labels than its trajectory's."""

    policy: str
    labels: dict[str, str]


class Opened(Event, frozen=True, tag="opened"):
    """The first request matched a policy. It recurs if that policy has since left the config."""

    policy: str
    labels: dict[str, str]
    keep: float = 0
    """The seconds for which the log is kept. No process shortens this, whatever its own config says."""
    identified_by: str = ""
    """A value of `IdentifiedBy`. It is plain text, so that a later release may add one."""
    traceparent: str = ""
    """The agent's span that made the request, if the agent is traced. Other events have it in the same sense."""
    limits: StoredLimits | None = None


class LimitsChanged(Event, frozen=True, tag="limits_changed"):
    """The limits of the trajectory's policy are no longer those that are stored."""

    skippable = True
    limits: StoredLimits


class LimitsDiffer(Event, frozen=True, tag="limits_differ"):
    """A guest's config gives the trajectory's policy other limits than the stored ones. It is recorded once."""

    skippable = True
    labels: dict[str, str]
    """The guest's."""


class GuardrailsChanged(Event, frozen=True, tag="guardrails_changed"):
    """These guardrails, by name, now bind the trajectory. Their ceilings and durations bind its descendants too."""

    skippable = True
    guardrails: dict[str, StoredLimits]


class GuardrailTurnStarted(Event, frozen=True, tag="guardrail_turn_started"):
    """A user's message has started the counts afresh of the guardrails with `scope: turn`."""

    skippable = True
    lifts_the_stop: bool = False


class ParentNamed(Event, frozen=True, tag="parent_named"):
    """The trajectory is a child of another, whose ceilings, duration and stop bind it."""

    skippable = True
    parent: str


class EndUserNamed(Event, frozen=True, tag="end_user_named"):
    """The trajectory is for this end user. It is recorded only if a budget or the ledger counts by user."""

    skippable = True
    user: str


class ChildCounted(Event, frozen=True, tag="child_counted"):
    """What a child and its descendants have used in all. It replaces the earlier count of that child."""

    skippable = True
    child: str
    joined_at: float
    """When the child named its parent, which tells it from an earlier trajectory with the same id."""
    version: int
    """The number of records in the child's log that `use` covers."""
    use: Use = NOTHING
    claim: Use = NOTHING
    """What the child's next record adds, if that comes to be stored."""
    lease: float = 0
    """The seconds after which the child's log is checked, if this count holds something and still stands."""

    @property
    def total(self) -> Use:
        return self.use + self.claim

    @property
    def place(self) -> tuple[float, int]:
        """Of two counts of a child, the later has the greater place."""
        return self.joined_at, self.version


class Setup(Struct, frozen=True, array_like=True):
    """Digests of what makes an agent. Either of the first two is empty if the agent has none."""

    instructions: str
    tools: str
    likenesses: tuple[str, ...]
    """The instructions without their numbers and ids and, if they are long, each of their ends."""

    def is_like(self, other: "Setup") -> bool:
        """Tell whether the two are one agent, though details in its instructions may differ."""
        return self.tools == other.tools and not set(self.likenesses).isdisjoint(other.likenesses)


class ConversationJoined(Event, frozen=True, tag="conversation_joined"):
    """A conversation has opened, or has claimed an open call. The id of the first main one is empty."""

    skippable = True

    conversation: str
    role: Role
    joined_by: str
    """A value of `JoinedBy`. It is plain text, so that a later release may add one."""
    caller: str
    """A digest of the upstream, the credential and the end user."""
    end_user: str
    """A digest of the end user alone, if the request names one."""
    setup: Setup
    task: str
    """A digest of the user's opening messages."""
    task_start: str
    """A digest of their first few characters."""
    users: str
    """Another digest of them all, which is also found at the start of more messages."""
    claims: tuple[str, ...] = ()
    """Each is a grant's key, and then a space and an argument's digest unless the whole call is claimed."""


class Prefix(Struct, frozen=True, array_like=True):
    """Checksums and sizes of a request, by which the next one shows whether it starts in the same way."""

    tools: int
    instructions: int
    system: int = 0
    """The checksum of the system messages that lead the history."""
    opening: tuple[int, ...] = ()
    """Those of the first few messages after them. One that has a cache mark has 0."""
    messages: int = 0
    """This and `size` are of the whole history. Both are 0 if the provider keeps it."""
    size: int = 0


class StepAdmitted(Event, frozen=True, tag="step_admitted"):
    """A model call may leave. This is stored before it does."""

    step: str
    model: str
    is_step: bool = True
    """This is false for a call that is metered and not counted, such as an embedding."""
    reask: bool = False
    """The model is asked again within one request of the agent."""
    hold: Usage = Usage()
    """The most that the call can use. Where no ceiling applies, this is an estimate of its input."""
    hold_cost: int = 0
    lease: float = 0
    """The seconds after which any process may charge the hold, unless the lease is renewed."""
    budgets: tuple[str, ...] = ()
    """The plain counters of the shared budgets that it spends from."""
    upstream: str = ""
    request: str = ""
    purpose: Purpose = ""
    kept: int = 0
    """The part of the cost limit that is kept back for a wrap-up."""
    conversation: str = ""
    traceparent: str = ""
    payer: Payer | None = None
    quotas: tuple[str, ...] = ()
    """The other counters that it spends from."""
    user: str = ""
    """The end user whose spend it is, if the ledger counts by user. A granted call has both fields too."""
    kept_for: str = ""
    """The form of a request that has used up some of its client's patience in a wait for a person. If the client
    leaves, the call goes on and its reply is parked."""
    prefix: Prefix | None = None
    """This and the fields below serve `runbrake waste`, and no rule reads them. Older releases leave them out."""
    prefix_change: PrefixChange = ""
    results: tuple[tuple[str, int], ...] = ()
    """The tool and the size in bytes of each result that is new in the request, as the model reads it."""
    asks_no_cache: bool = False
    """The provider caches only what a request marks, and this one marks nothing."""


class LeaseRenewed(Event, frozen=True, tag="lease_renewed"):
    """A model call is still in flight, and its process is alive."""

    step: str


class StepSettled(Event, frozen=True, tag="step_settled"):
    """A model call has ended, and what it used replaces its hold."""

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
    """The checksums of the request's prefixes. A later request that starts with one has a known count up to there."""
    upstream: Literal["", "answered", "failed", "left"] = ""
    """How the exchange with the upstream ended. `left` means that the client gave up before any output."""
    retry_after: float | None = None
    """The seconds for which the upstream asked callers to wait, if it answered 429."""
    reported: bool = False
    """`cost` is what the upstream said that it bills."""
    surcharge: int = 0
    """How much of a reported cost the model's price does not explain."""
    unpriced: tuple[str, ...] = ()
    """Each `Unpriced` that applies. They are stored as text, since a later release may know more of them."""


class Overshot(Event, frozen=True, tag="overshot"):
    """Something that could not be known beforehand took the trajectory past a ceiling."""

    limit: str
    by: int | str
    ancestor: str = ""
    """The ancestor whose ceiling it is, unless it is the trajectory's own."""


class BudgetLow(Event, frozen=True, tag="budget_low"):
    """A conversation has reached `limits.warn_at`. The notice that its model reads is a history edit of its own."""

    skippable = True

    conversation: str
    evidence: str


class Answered(Event, frozen=True, tag="answered"):
    """The model gave its final answer."""

    outcome: Outcome = Outcome.COMPLETED


class Critiqued(Event, frozen=True, tag="critiqued"):
    """A critic judged a final answer, or failed to."""

    verdict: Literal["pass", "fail", "error"]
    reasons: tuple[str, ...] = ()
    revises: bool = False
    """The draft goes back to the model, with one more step."""


class CriticPart(Struct, frozen=True, array_like=True):
    """One part of a conversation, as a critic reads it."""

    kind: Literal["instructions", "user", "earlier_answer", "call", "observation"]
    text: str


class Witnessed(Event, frozen=True, tag="witnessed"):
    """Part of a conversation is kept for the critic, because only the provider has the history."""

    reply: str
    parent: str
    exhibits: tuple[CriticPart, ...]
    owner: str = ""


class Shadowed(Event, frozen=True, tag="shadowed"):
    """A policy or a budget in shadow mode would have acted."""

    action: Literal["notice", "refuse", "stop"]
    code: str
    evidence: str
    tool: str = ""
    counts: bool = False
    """Whether it would have counted towards `refusals`."""


class Graded(Event, frozen=True, tag="graded"):
    """Someone said afterwards whether the trajectory really succeeded."""

    success: bool
    note: str = ""
    actor: str = ""


class Reported(Event, frozen=True, tag="reported"):
    """Some process has put the trajectory in the metrics of a scrape, so no other may."""


class Transcribed(Event, frozen=True, tag="transcribed"):
    """The main agent's next messages are kept, as `transcripts: true` asks."""

    messages: str
    """A JSON list in Chat Completions form."""


class Resumed(Event, frozen=True, tag="resumed"):
    """An operator lifted the stop, and the limits start afresh."""

    note: str = ""
    actor: str = ""


class Replied(Event, frozen=True, tag="replied"):
    """A reply had no call. The loop rules take it for a call, and the next user message for its result."""

    key: str
    fingerprint: str
    sketch: CallSketch
    agent: str = ""
    notice: str = ""
    evidence: str = ""


class Argument(Struct, frozen=True, array_like=True):
    """A long string among a call's arguments, in a form that can be found in a task."""

    digest: str
    length: int
    landmarks: tuple[tuple[int, int], ...]
    """The key and the position of each."""
    is_common: bool
    """Other runs may well have it too: the model copied it from its request, or it is a path or a name."""


class Handover(Struct, frozen=True, omit_defaults=True):
    """What shows that another conversation is doing a call's work."""

    arguments: tuple[Argument, ...] = ()
    user_texts: int = 0
    """How many texts the user had sent. The next agent of a handoff gets at least those. With 0, none may claim it."""
    is_bare: bool = False
    """The call has no arguments at all."""
    is_an_answer: bool = False
    """The model had to call this one tool, which is how frameworks get an answer in a given shape."""


class _JudgedCall(Event, frozen=True, kw_only=True):
    """The fields that a granted call and a refused call share."""

    tool: str
    fingerprint: str
    at_endpoint: bool = False
    agent: str = ""
    """The conversation that asked."""
    arguments: str = ""
    sketch: CallSketch | None = None
    exempt: bool = False
    """Whether the call is exempt from `no_progress`."""
    evidence: str = ""
    """Why it got a notice or a refusal."""
    traceparent: str = ""


class CallGranted(_JudgedCall, frozen=True, tag="call_granted"):
    """A tool call may run. Later events name it by `grant`."""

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
    payer: Payer | None = None
    handover: Handover | None = None
    rules: tuple[str, ...] = ()
    """The keys of the entries in `rules` that count it."""
    surcharges: dict[str, int] | None = None
    """What it costs beyond `cost` in the counts of the rules in shadow mode, whose prices are not charged."""
    finishes: bool = False
    """It ends the task, so it may have passed a count that was spent."""
    quotas: tuple[str, ...] = ()
    user: str = ""
    approval: str = ""
    """The id of the approval that it uses up, if it needed one."""
    approved: str = ""
    """A digest of the call that was approved, by which its endpoint knows it."""

    @property
    def is_a_hold(self) -> bool:
        """Whether the cost is only held: the call leaves at once, and its tool may report what it really cost."""
        return self.estimated and self.at_endpoint


class CallRefused(_JudgedCall, frozen=True, tag="call_refused"):
    """A tool call may not run. The model reads `observation` in place of a result."""

    code: Code
    observation: str = ""
    counts: bool = True
    """Whether it counts towards `refusals`, where all the calls of one step count once."""
    guardrail: str = ""
    """The guardrail that refuses it, if one does."""
    counter: str = ""
    """The key of the shared budget's counter that refuses it, if one does."""


class CallDenied(CallRefused, frozen=True, tag="call_denied"):
    """A refusal that a person has decided. It has a type of its own, since older releases do not know its code."""

    skippable = True
    denial: str = ""
    """The id of the denial that it uses up."""


class CallClaimed(Event, frozen=True, tag="call_claimed"):
    """A call that already has a grant arrived at a tool endpoint."""

    grant: str
    withdrawn: bool = False
    """It did not run after all, so the grant waits for it to come again."""
    traceparent: str = ""


class HoldCharged(Event, frozen=True, tag="hold_charged"):
    """A call with no price has run for long, or its process has died. The most that it may cost counts as spent."""

    grant: str


class CallSettled(Event, frozen=True, tag="call_settled"):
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
    """Failures that are alike have the same cause, which `retries` counts. It is `OUTAGE` if the server failed."""
    retry_after: float | None = None


class ResultsSeen(Event, frozen=True, tag="results_seen"):
    """A model request holds the results of these grants, so they have run."""

    grants: list[str]
    results: dict[str, str] | None = None
    """The results by grant. They are stored only where no later request will show them."""
    sketches: dict[str, ResultSketch] | None = None


class GrantsReleased(Event, frozen=True, tag="grants_released"):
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


class HistoryEdited(Event, frozen=True, tag="history_edited"):
    """A turn that the agent saw differs from what the model wrote and read. Its messages are JSON text."""

    anchor: Anchor
    position: int
    hidden: tuple[str, ...] = ()
    """Messages that come before the turn, and that the agent never saw."""
    turn: str = ""
    """The turn as the model wrote it, if the agent saw something else."""
    observations: dict[int, str] | None = None
    """The key here and in `notices` is the call's place in the turn as the model wrote it."""
    notices: dict[int, str] | None = None
    after: str = ""
    """A notice for the user message that follows, where calls are text."""
    name: str = ""
    """This finds the turn even if the message before it has changed. Only a turn with unique call ids has one."""
    thinking: bool = False
    """The delivered turn had thinking, so an agent that sends it back without any has dropped it."""
    owner: str = ""
    """The only caller who may read it, if that is not the trajectory's first. Other events have it in this sense."""

    @property
    def is_empty(self) -> bool:
        return not (self.turn or self.notices or self.after)


class Chained(Event, frozen=True, tag="chained"):
    """A history edit is kept for a request that names this reply and leaves the history to the provider."""

    seen: str
    upstream: str
    """The id of the last upstream reply. The agent saw the first one's, if a stream was spliced."""
    calls: str
    observations: dict[int, str] | None = None
    notices: dict[int, str] | None = None
    after: str = ""
    owner: str = ""


class Inserted(Event, frozen=True, tag="inserted"):
    """Text goes into a scratchpad at `offset`, if what precedes has the digest `prefix` and `before` follows."""

    offset: int
    prefix: str
    before: str
    text: str
    owner: str = ""


class Cleaning(Struct, frozen=True, omit_defaults=True):
    """A tool's rules as they stood when its result first came. The result itself is not stored."""

    max_bytes: int | None = None
    keep: str | None = None
    traces: bool = False
    advice: bool = False
    """The mark of a cut says how to get the rest. A release that lacks this field writes the short mark."""


class Amended(Event, frozen=True, tag="amended"):
    """The model reads one of the agent's own messages with cleaned results, or with a notice."""

    message: str
    position: int
    cleanings: dict[int, Cleaning] | None = None
    """The key is the result's place in the message."""
    notice: str = ""


class TurnDelivered(Event, frozen=True, tag="turn_delivered"):
    """The agent got a turn. In its next request that turn should stand at `position`, after `depth` others."""

    turn: str
    position: int
    depth: int
    conversation: str = ""


class Truncated(Event, frozen=True, tag="truncated"):
    """The agent has dropped earlier turns, so this one stands further up."""

    turn: str
    position: int
    depth: int
    dropped: int
    conversation: str = ""


class ToolsAdded(Event, frozen=True, tag="tools_added"):
    """A request's history has put tools on offer. The provider may remember them for requests that do not show them."""

    skippable = True


class UserSpoke(Event, frozen=True, tag="user_spoke"):
    """A new user message came under `scope: turn`. With `afresh`, the limits start again."""

    request: str
    afresh: bool = False


class Announced(Event, frozen=True, tag="announced"):
    """The model is told its budgets, in a text that is added to the first user message."""

    prompt: str
    """A digest of the first user message, which gains the text."""
    text: str


class Stopped(Event, frozen=True, tag="stopped"):
    """The trajectory is stopped, and its further requests are refused."""

    outcome: Outcome
    limit: int | float | str
    used: int | float | str
    reason: str
    until: float = 0
    """When it lifts at the latest, if it is a stop that lifts by itself."""
    reasons: tuple[str, ...] = ()
    """The critic's reasons, if a critic caused the stop."""
    ancestor: str = ""
    """The trajectory further up the tree whose stop or limit this is, if it is not the trajectory's own."""
    ancestor_turn: int = 0
    """How often that one's limits had started afresh."""
    guardrail: str = ""
    """The guardrail whose limit this is, unless it is the policy's."""
    cut_at: int = 0
    """The output cap at which a sliding window has cut a reply short, in this stop or in one that it replaces."""
    needs: int | float = 0
    """If the limit is one that pauses, the least value of it under which the run could go on."""
    counter: str = ""
    """The key of the shared budget's counter, if it is one that stops the run."""


class Frozen(Stopped, frozen=True, tag="frozen"):
    """A stop that lasts as long as a freeze. It has a type of its own, since older releases do not know its outcome."""

    skippable = True
    freeze: str = ""
    note: str = ""
    actor: str = ""


class StopDelivered(Event, frozen=True, tag="stop_delivered"):
    """An agent that names no trajectory got the stop for the first time. `restart_window` counts from here."""

    skippable = True


class Lifted(Event, frozen=True, tag="lifted"):
    """A stop lifted by itself."""


class Closed(Event, frozen=True, tag="closed"):
    """The trajectory had no traffic for `trajectories.idle`."""


# A person decides. A release that skips these applies the limits as they are written, and stops the run at them.


class Paused(Event, frozen=True, tag="paused"):
    """The run has met a limit, and waits for a person to raise it."""

    skippable = True
    pending: str
    until: float
    stop: Stopped
    """What it gets if they do not."""
    short_by: int | float
    """How much must be added to the limit."""


class PauseLifted(Event, frozen=True, tag="pause_lifted"):
    """Nobody need decide any more: the limit has room, or the config no longer asks for an approval."""

    skippable = True
    pending: str


class ApprovalAsked(Event, frozen=True, tag="approval_asked"):
    """A call waits for a person."""

    skippable = True
    pending: str
    until: float
    tool: str
    arguments: str
    """In full, as the person sees them."""
    binding: str
    """A digest of the call and of the request that it answers. The decision is good for no other."""
    reason: str


class _ByAPerson(Event, frozen=True, kw_only=True):
    skippable = True
    note: str = ""
    actor: str = ""


class Approved(_ByAPerson, frozen=True, tag="approved"):
    pending: str


class Denied(_ByAPerson, frozen=True, tag="denied"):
    pending: str
    timed_out: bool = False
    """Nobody decided in time."""


class Amounts(Struct, frozen=True, omit_defaults=True):
    """What is added to a policy's limits."""

    steps: int = 0
    duration: float = 0
    tokens: int = 0
    cost: int = 0
    tool_calls: int = 0
    tools: dict[str, int] = {}
    rules: dict[str, int] = {}
    """This and `tools` add to `calls`, by name."""


class LimitsGranted(_ByAPerson, frozen=True, tag="limits_granted"):
    """A person has topped the run up. No count is reset."""

    amounts: Amounts
    key: str = ""
    """A digest of the request's `Idempotency-Key`, if it had one."""
    lifts_the_stop: bool = False
    answers: str = ""
    """The pause of a descendant that it is meant for, if it names one."""


class HeldReply(Struct, frozen=True, omit_defaults=True):
    """A model's reply that is paid for, and cannot be judged until a person has decided."""

    step: StepAdmitted
    body: bytes = b""
    """The upstream's response, deflated. It is empty if that may not be stored."""
    is_stream: bool = False
    verdict: Literal["", "pass", "fail", "error"] = ""
    outcome: Outcome | None = None
    """This and `verdict` are what a critic has made of it."""


class RequestParked(Event, frozen=True, tag="request_parked"):
    """A model request waits for a person. This is how far it has come, for when it is sent again."""

    skippable = True
    key: str
    request: str
    form: str
    """A digest of the request with all else that its reply depends on, such as its sender and its model."""
    withheld: str = ""
    """The rounds that were withheld from the agent, as JSON."""
    reply: HeldReply | None = None
    pendings: tuple[str, ...] = ()
    """What it waits for."""


class RequestUnparked(Event, frozen=True, tag="request_unparked"):
    """That request has gone on."""

    skippable = True
    key: str


EVENT_TYPES: tuple[type[Event], ...] = tuple(
    value
    for name, value in globals().items()
    if isinstance(value, type) and issubclass(value, Event) and value is not Event and not name.startswith("_")
)
"""Every public event class above."""


class Record(Struct, frozen=True):
    """The events of one decision. They are stored together or not at all."""

    format: int
    """The lowest format that a release must read to understand these events."""
    at: float
    events: list[Event]
    revision: str = ""
    """The revision of the config that the decision followed."""
