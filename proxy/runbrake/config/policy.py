"""The policy models: all that the core knows of the config."""

import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from runbrake.config import expressions
from runbrake.config.actions import TextActions, preset
from runbrake.config.values import MAX_COUNT, AnyCase, Count, Duration, Model, Money, Share, Size, Title, may_be_secret

T = TypeVar("T")
_WILD = re.compile(r"[*?[]")
MAX_STREAK = 1000
Mode = Annotated[Literal["enforce", "shadow"], AnyCase]
Rung = Annotated[Count, Field(ge=2, le=MAX_STREAK)]


def _key_for(table: Collection[str], name: str) -> str | None:
    """An exact name wins over globs, then the first glob."""
    return name if name in table else next((pattern for pattern in table if fnmatchcase(name, pattern)), None)


def by_name(table: Mapping[str, T], name: str) -> T | None:
    return None if (key := _key_for(table, name)) is None else table[key]


class Match(Model):
    labels: dict[str, str] = Field(default_factory=dict)
    headers: dict[str, str] = Field(default_factory=dict)

    def fits(self, labels: Mapping[str, str], headers: Mapping[str, str]) -> bool:
        """`headers` must look names up without regard to case."""
        return all(
            name in given and fnmatchcase(given[name], pattern)
            for wanted, given in ((self.labels, labels), (self.headers, headers))
            for name, pattern in wanted.items()
        )

    def covers(self, other: "Match") -> bool:
        """Whether whatever fits the other is sure to fit this one."""
        theirs = {name.lower(): pattern for name, pattern in other.headers.items()}
        pairs = [(pattern, other.labels.get(name)) for name, pattern in self.labels.items()]
        pairs += [(pattern, theirs.get(name.lower())) for name, pattern in self.headers.items()]
        return all(
            narrow is not None
            and (
                wide == narrow
                or (fnmatchcase(narrow, wide) and not (_WILD.search(narrow) and re.search(r"[?[]", wide + narrow)))
            )
            for wide, narrow in pairs
        )


class Limits(Model):
    steps: Count | None = None
    duration: Duration | None = None
    tokens: Count | None = None
    cost: Money | None = None
    output_tokens: Annotated[Count, Field(ge=1)] | None = None
    tool_calls: Count | None = None
    retries: Count | None = None
    refusals: Count = 5


class ToolRule(Model):
    calls: Count | None = None
    cost: Money | None = None
    price: Money | None = None
    cost_per_call: Money | None = None
    timeout: Duration | None = None
    repeatable: bool = False
    max_result_bytes: Annotated[Size, Field(ge=200)] | None = None
    keep: Annotated[str, AfterValidator(expressions.checked)] | None = None
    cut_stack_traces: bool = False

    @property
    def cleans(self) -> bool:
        return bool(self.max_result_bytes or self.keep or self.cut_stack_traces)

    @property
    def is_priced(self) -> bool:
        return any(amount is not None for amount in (self.price, self.cost, self.cost_per_call))

    @property
    def charge(self) -> int:
        """What a call is charged until the tool reports its real cost."""
        return self.price if self.price is not None else self.cost_per_call or 0


class Identical(Model):
    within: Annotated[Literal["streak", "trajectory"], AnyCase] = "streak"
    notice_at: Rung | None = None
    refuse_at: Rung | None = None
    stop_at: Rung | None = None

    @model_validator(mode="after")
    def _is_a_ladder(self) -> Self:
        rungs = [(key, at) for key in ("notice_at", "refuse_at", "stop_at") if (at := getattr(self, key))]
        if not rungs:
            raise ValueError("set at least one of notice_at, refuse_at and stop_at")
        for (lower, low), (higher, high) in pairwise(rungs):
            if low > high:
                raise ValueError(f"{lower} ({low}) is above {higher} ({high}), so it would never be reached")
        return self


class Loops(Model):
    identical: Identical | None = None
    no_progress: Annotated[Literal["disabled", "lenient", "balanced", "strict"], AnyCase] = "disabled"

    @property
    def are_watched(self) -> bool:
        return bool(self.identical) or self.no_progress != "disabled"


class Critique(Model):
    revisions: Annotated[Count, Field(le=10)] = 1
    on_fail: Annotated[Literal["stop", "deliver"], AnyCase] = "stop"
    on_error: Annotated[Literal["stop", "deliver"], AnyCase] = "stop"
    upstream: str | None = None
    model: Annotated[str, Field(pattern=r"^[!-~]{1,128}$")] | None = None
    bar: Annotated[str, Field(max_length=20_000)] | None = None
    timeout: Duration = 120


_NO_RULE = ToolRule()


class Policy(Model):
    name: Title
    extends: Title | None = None
    match: Match = Match()
    scope: Annotated[Literal["conversation", "turn"], AnyCase] = "conversation"
    mode: Mode = "enforce"
    limits: Limits = Limits()
    on_limit: Annotated[Literal["stop", "wrap_up"], AnyCase] = "stop"
    critique: Critique | None = None
    models: tuple[str, ...] | None = None
    announce: bool = False
    edit_history: bool = True
    on_truncation: Annotated[Literal["record", "notice"], AnyCase] = "record"
    unknown_tool: Annotated[Literal["stop", "refuse"], AnyCase] | None = None
    tools: dict[str, ToolRule] = Field(default_factory=dict)
    finish_tools: dict[str, Annotated[Literal["completed", "needs_input", "gave_up"], AnyCase]] = Field(
        default_factory=dict
    )
    loops: Loops = Loops()
    text_actions: Annotated[TextActions, BeforeValidator(preset)] | None = None

    @property
    def watched(self) -> "Policy | None":
        """The policy in shadow mode that this one stands in for."""
        return None

    @cached_property
    def acting(self) -> "Policy":
        """What is enforced. In shadow mode that is a policy with no rule, which only keeps the counts."""
        if self.mode == "enforce":
            return self
        tools = {
            name: _NO_RULE.model_copy(update={"price": rule.charge or rule.price, "repeatable": rule.repeatable})
            for name, rule in self.tools.items()
        }
        kept = {key: getattr(self, key) for key in ("name", "scope", "finish_tools", "text_actions")}
        return _StandIn.model_construct(**kept, tools=tools, limits=Limits(refusals=MAX_COUNT), original=self)

    def rule_for(self, tool: str) -> str | None:
        """A tool that ends the task is under no glob: the model must always be able to finish."""
        return None if tool in self.finish_tools and tool not in self.tools else _key_for(self.tools, tool)

    def tool(self, name: str) -> ToolRule:
        return self.tools.get(self.rule_for(name) or "", _NO_RULE)

    def allows_model(self, *names: str) -> bool:
        return self.models is None or any(fnmatchcase(name, pattern) for name in names for pattern in self.models)


class _StandIn(Policy):
    original: Policy

    @property
    def watched(self) -> Policy:
        return self.original


def _dimension(text: str) -> str:
    found = re.fullmatch(r"policy|(label|header)\.([!-~]+)", text.strip(), re.IGNORECASE)
    if not found:
        raise ValueError(f"{text!r} is not label.NAME, header.NAME or policy")
    if (found[1] or "").lower() == "label":
        return f"label.{found[2]}"
    if may_be_secret(found[2] or ""):
        raise ValueError(
            f"{text!r} may hold a credential, and a budget stores and shows the values that it is split by"
        )
    return found[0].lower()


class Budget(Model):
    """Shared by trajectories and replicas, whatever their policy."""

    cost: Money
    per: Annotated[Literal["hour", "day", "week", "month"], AnyCase]
    by: tuple[Annotated[str, AfterValidator(_dimension)], ...] = ()
    match: Match = Match()
    mode: Mode = "enforce"
    warn_at: Share | None = None

    def is_near(self, used: int) -> bool:
        return self.warn_at is not None and used >= round(self.cost * self.warn_at)
