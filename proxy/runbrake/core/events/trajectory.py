"""How a trajectory is set up: its policy, its relatives and its conversations."""

from typing import Literal

from msgspec import Struct

from runbrake.core.events.base import Event
from runbrake.core.types import NOTHING, Use

Role = Literal["main", "sub_agent", "side"]
JoinedBy = Literal["first", "id", "continuation", "call_id", "argument", "quote", "handoff", "restart", "retry"]
"""How a request came to its trajectory: it opened it, named it, continued one of its replies, or had this evidence."""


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


class UserSpoke(Event, frozen=True, tag="user_spoke"):
    """A new user message came under `scope: turn`. With `afresh`, the limits start again."""

    request: str
    afresh: bool = False
