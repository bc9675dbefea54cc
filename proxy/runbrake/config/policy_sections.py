"""The sections of a policy: its limits, and its settings for tools, results, loops, the critic and pauses.

The docstrings of these models and of their fields are the reference that users read: `make docs` renews it.
"""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from runbrake.config import expressions
from runbrake.config.values import AnyCase, Count, Duration, Model, Money, Share, read_size_limit

MAX_STREAK = 1000
Rung = Annotated[Count, Field(ge=2, le=MAX_STREAK)]
"""The attempt at which `loops.identical` acts."""
ResultSize = Annotated[int, BeforeValidator(read_size_limit), Field(ge=200)]
"""The least leaves room for the mark of a cut, and for a little of the result."""


class Limits(Model):
    """A limit that is left out is off, except `refusals`."""

    steps: Count | None = None
    """So many model calls pass, and an answer on the last is a success. A re-ask by the proxy is a step. An embedding,
    a token count, a critic's call and a call that failed before any output are not."""
    duration: Duration | None = None
    """Wall clock from the first request. It also cuts a call in flight."""
    tokens: Count | None = None
    """A [ceiling](money.md#ceilings) on the input and output of all model calls, cached and reasoning tokens
    included."""
    cost: Money | None = None
    """The same for money, tools included. A tool call that would pass it is refused."""
    output_tokens: Annotated[Count, Field(ge=1)] | None = None
    """The most that one call may write. A reply that reaches it is delivered as cut short."""
    tool_calls: Count | None = None
    """Granted calls of all tools together. The next one is refused."""
    retries: Count | None = None
    """After one failure of an upstream, so many [more in a row](enforcement.md#retries) may reach it."""
    refusals: Count = 5
    """So many steps may have a call refused (at a tool endpoint, so many calls). The next refusal is a stop."""
    warn_at: Share | None = None
    """From this share of `steps`, `cost`, `tokens` or `duration`, the model [reads one
    notice](enforcement.md#a-warning-before-the-limit)."""

    @property
    def bind_steps(self) -> bool:
        """Whether one is set that a model call counts against."""
        return any(value is not None for key, value in self if key not in ("refusals", "warn_at"))

    @property
    def can_run_low(self) -> bool:
        """Whether one is set that `warn_at` is a share of."""
        return any((self.steps, self.cost, self.tokens, self.duration))


class ToolRule(Model):
    calls: Count | None = None
    """The most calls. `0` forbids the tool."""
    cost: Money | None = None
    """The most that all calls of the tool may cost."""
    price: Money | None = None
    """What one call costs."""
    cost_per_call: Money | None = None
    """The most that one call may cost. With no `price`, a call is charged this until the tool [reports its
    cost](enforcement.md#tool-endpoints). A call found too dear afterwards is charged in full, and closes the tool."""
    timeout: Duration | None = None
    """Cuts a call at an `mcp` or `http` upstream. The model reads a `tool_failed` observation."""
    repeatable: bool = False
    """Exempts the tool from `loops`. Use it for polling."""
    max_result_bytes: ResultSize | None = None
    """[Cuts](observations.md#cleaning) a longer result, for the model. It stands for the policy's `results.max_bytes`,
    and `unlimited` lifts that."""
    keep: Annotated[str, AfterValidator(expressions.checked)] | None = None
    """A JMESPath expression that [picks](observations.md#cleaning) from a JSON result."""
    cut_stack_traces: bool | None = None
    """[Cuts](observations.md#cleaning) a stack trace to its cause. Left out, it is as in the policy's `results`."""

    @property
    def cleans(self) -> bool:
        """Whether the rule edits the tool's results before the model reads them."""
        return bool(self.max_result_bytes or self.keep or self.cut_stack_traces)

    @property
    def is_priced(self) -> bool:
        return any(amount is not None for amount in (self.price, self.cost, self.cost_per_call))

    @property
    def charge(self) -> int:
        """What a call is charged until the tool reports its real cost."""
        if self.price is not None:
            return self.price
        return self.cost_per_call or 0

    @property
    def least_cost(self) -> int:
        """The room that a call needs in a budget. A tool with no price can still report a cost, so it needs some."""
        if self.price is None:
            return max(self.charge, 1)
        return self.price


class Results(Model):
    """A tool's own `max_result_bytes` and `cut_stack_traces` win over these, each by itself."""

    max_bytes: ResultSize | None = None
    """A longer result is cut, and the model is told how to get the rest. `unlimited` lifts an inherited value."""
    cut_stack_traces: bool = False
    """Cuts a stack trace to its cause."""


class Identical(Model):
    """The numbers count attempts, refused ones too. Each is optional."""

    within: Annotated[Literal["streak", "trajectory"], AnyCase] = "streak"
    """Counts the calls in a row, or all of them."""
    notice_at: Rung | None = None
    """From this attempt, the call runs and its result gains a notice."""
    refuse_at: Rung | None = None
    """From this attempt, the call is refused."""
    stop_at: Rung | None = None
    """This attempt stops the trajectory, with the outcome `repeated_call`."""

    @model_validator(mode="after")
    def _thresholds_rise(self) -> Self:
        given = {"notice_at": self.notice_at, "refuse_at": self.refuse_at, "stop_at": self.stop_at}
        thresholds = [(key, attempt) for key, attempt in given.items() if attempt]
        if not thresholds:
            raise ValueError("set at least one of notice_at, refuse_at and stop_at")
        for (lower, low), (higher, high) in pairwise(thresholds):
            if low > high:
                raise ValueError(f"{lower} ({low}) is above {higher} ({high}), so it would never be reached")
        return self


class Loops(Model):
    identical: Identical | None = None
    """The same tool and arguments, key order and spacing aside, whatever the results."""
    no_progress: Annotated[Literal["disabled", "lenient", "balanced", "strict"], AnyCase] = "disabled"
    """[Judges results as well as calls](loops.md)."""

    @property
    def are_watched(self) -> bool:
        return bool(self.identical) or self.no_progress != "disabled"


class Critique(Model):
    revisions: Annotated[Count, Field(le=10)] = 1
    """How often a failed draft goes back to the model."""
    on_fail: Annotated[Literal["stop", "deliver"], AnyCase] = "stop"
    """What becomes of a draft that fails with no revision left."""
    on_error: Annotated[Literal["stop", "deliver"], AnyCase] = "stop"
    """What becomes of a draft that the critic could not judge."""
    upstream: str | None = None
    """Where the critic is. By default, where the agent's request went."""
    model: Annotated[str, Field(pattern=r"^[!-~]{1,128}$")] | None = None
    """The critic. By default, the agent's own model."""
    bar: Annotated[str, Field(max_length=20_000)] | None = None
    """Your own standard, in place of the three questions."""
    timeout: Duration = 120
    """How long the critic may take."""


class Pause(Model):
    timeout: Duration = 25 * 60
    """How long a person has to decide, on a limit or on a call that needs approval. Silence is a denial."""
    then: Annotated[Literal["stop", "wrap_up"], AnyCase] = "stop"
    """What follows a denial at a limit, and any limit that does not pause. It stands for `on_limit` there."""
