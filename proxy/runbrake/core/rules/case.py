"""What a rule on tool calls is shown, and what it must provide."""

from collections.abc import Callable, Collection
from typing import NamedTuple, Protocol

from msgspec import Struct

from runbrake.config.policy import Policy
from runbrake.core.accounting.budgets import Counter
from runbrake.core.events import Handover
from runbrake.core.loops import sketches
from runbrake.core.rules.matching import Matched
from runbrake.core.state import State
from runbrake.core.state.loops import LoopScope
from runbrake.core.transaction import Transaction
from runbrake.core.types import Call, Finding


class Source(Struct, frozen=True):
    """Where a batch of calls comes from: one reply of a model, or one request to a tool endpoint."""

    key: str
    """A key that is unique to the batch. Each grant's key is made from it."""
    quote: Callable[[str], str]
    """Turns text from outside into what may be stored of it."""
    at_endpoint: bool = False
    request: str = ""
    """A digest of the model request that the reply answers."""
    agent: str = ""
    """The conversation that asks."""
    can_wait: bool = True
    """If this is false, a call that only the holds of others keep out is refused."""
    reasks: int = 0
    """How often the model has been asked again within the agent's request."""
    together: bool = False
    """The agent runs all of the calls or none, so one refusal withholds them all."""
    offered: Collection[str] | None = None
    """The tools that the request offered, if they are known."""
    earlier_result: Callable[[Call], str | None] = lambda _: None
    """Finds what the same call returned before, in the request at hand."""
    may_quote_stored_results: bool = True
    """It is false where the trajectory was only inferred, since a stored result might then be another user's."""
    sketch: Callable[[Call], sketches.CallSketch] = sketches.of_call
    handover: Callable[[Call, State], Handover | None] = lambda call, state: None
    """Describes a call so that a conversation which does its work can be found."""
    traceparent: str = ""
    """The agent's span that made the request."""
    user: str = ""
    """The end user whose spend the calls are, if the ledger counts by user."""
    redact: Callable[[str], str] = str
    """Takes the credentials out of text that must be stored in full."""
    upstream: str = ""
    """The tool's own, at an endpoint."""
    as_sent: str = ""
    """The one call as a person is shown it, where the call itself holds only a digest of its arguments."""

    @property
    def scope(self) -> LoopScope:
        return LoopScope(self.agent, self.at_endpoint)


class Case(Struct, frozen=True):
    """One call that is being judged."""

    transaction: Transaction
    """Its state already counts the earlier calls of the batch."""
    policy: Policy
    source: Source
    call: Call
    position: int
    """How many calls come before this one in its batch."""
    sketch: sketches.CallSketch
    matched: Matched

    @property
    def ends_the_task(self) -> bool:
        return self.matched.ends_the_task(self.policy, self.call.tool)


class Outlook(NamedTuple):
    """What is known while a reply is still streaming, when a call has shown only its name."""

    policy: Policy
    offered: Collection[str] | None = None
    may_meet_a_ceiling: bool = False
    """A ceiling on money applies, and a tool with no price may have a cost by the time the reply is judged."""
    counters: Collection[Counter] = ()
    """Those of the shared budgets that apply to the request."""


class CallRule(Protocol):
    """A rule on tool calls is a module with these three functions."""

    def guards_replies(self, policy: Policy) -> bool:
        """Say whether the policy turns this rule on for the calls in a model's reply.

        If it does, a request or a reply whose calls could not be read does not pass.
        """

    def could_refuse(self, outlook: Outlook, call: Call) -> bool:
        """Say whether `check` might refuse or stop a call with this name. A stream holds such a call back."""

    def check(self, case: Case) -> Finding | None:
        """Return what this rule has against the call, if anything."""
