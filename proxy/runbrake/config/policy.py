"""A policy, and which of its settings apply to a request or a tool. `policy_sections` has the models of its parts.

With those of a budget, they are all that the core knows of the config. The docstrings of the model and its fields are
the reference that users read: `make docs` renews it.
"""

from collections.abc import Callable, Collection, Mapping
from fnmatch import fnmatchcase
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from runbrake.config.actions import TextActions, preset
from runbrake.config.budgets import Budget as Budget  # Programs that embed runbrake may look for it here.
from runbrake.config.match import Match
from runbrake.config.policy_sections import MAX_STREAK as MAX_STREAK
from runbrake.config.policy_sections import Critique as Critique
from runbrake.config.policy_sections import Identical as Identical
from runbrake.config.policy_sections import Limits as Limits
from runbrake.config.policy_sections import Loops as Loops
from runbrake.config.policy_sections import Pause as Pause
from runbrake.config.policy_sections import Results as Results
from runbrake.config.policy_sections import Rung as Rung
from runbrake.config.policy_sections import ToolRule as ToolRule
from runbrake.config.rules import BoundRule, Ending, Mode, Rulebook, Rules
from runbrake.config.values import MAX_COUNT, AnyCase, Count, Model, Title

if TYPE_CHECKING:
    from runbrake.config.guardrails import Guardrail

T = TypeVar("T")
PAUSING_LIMITS = ("steps", "duration", "tokens", "cost")
MAX_SETS_OF_GUARDRAILS = 256
"""How many combinations of one policy with guardrails are kept ready."""
Scope = Annotated[Literal["conversation", "turn"], AnyCase]


def _key_for(table: Collection[str], name: str) -> str | None:
    """Find the key that applies to a name: the name itself, or else the first glob that matches it."""
    if name in table:
        return name
    for pattern in table:
        if fnmatchcase(name, pattern):
            return pattern
    return None


def by_name(table: Mapping[str, T], name: str) -> T | None:
    """Look a name up in a table whose keys are names or globs."""
    if not table:
        return None
    key = _key_for(table, name)
    return None if key is None else table[key]


def fits_a_model(patterns: Collection[str] | None, names: Collection[str]) -> bool:
    """Say whether a list of `models` allows a model under any of its names. With no list, all are allowed."""
    return patterns is None or any(fnmatchcase(name, pattern) for name in names for pattern in patterns)


def _client_error(status: int) -> int:
    if 400 <= status <= 499:
        return status
    if 500 <= status <= 599:
        raise ValueError(f"clients take {status} for an outage, and retry it; use one from 400 to 499, such as 403")
    raise ValueError(f"{status} is not the status of a refusal; use one from 400 to 499, such as 403")


_NO_RULE = ToolRule()
_NO_CLEANING = Results()


class Policy(Model):
    """A trajectory keeps the policy that its first request matched. If that policy leaves the config, the trajectory is
    matched anew and keeps its counts, unless [the sidecar's labels differ](trees.md#two-sidecars-on-one-id) too."""

    name: Title
    """Unique."""
    extends: Title | None = None
    """Another policy, whose settings this one overrides key by key. `match` is not inherited, and [a ban
    holds](#inheritance) until this policy lifts it."""
    match: Match = Match()
    """All of it must fit. Left out, it matches everything."""
    scope: Scope = "conversation"
    """[`turn`](trajectories.md#chat-scope-turn) starts the limits afresh for each message of a chat."""
    mode: Mode = "enforce"
    """[`shadow`](enforcement.md#shadow-mode) only records what the policy would have done."""
    limits: Limits = Limits()
    """For the whole trajectory."""
    on_limit: Annotated[Literal["stop", "wrap_up", "pause"], AnyCase] = "stop"
    """[`wrap_up`](endings.md#wrap-up) gives the model a last step to say how far it came. With
    [`pause`](pauses.md), a run waits for a person at `steps`, `duration`, `tokens` and `cost`."""
    pause: Pause = Pause()
    """For `on_limit: pause`, and for the rules that have `approve`."""
    stop_status: Annotated[Count, AfterValidator(_client_error)] | None = None
    """The [HTTP status of a stop](enforcement.md#a-client-that-retries-a-stop), from 400 to 499, for a client that
    retries its format's usual one."""
    critique: Critique | None = None
    """The [critique gate](endings.md#the-critique-gate). `{}` turns it on with its defaults."""
    models: tuple[str, ...] | None = None
    """Globs of the models that may be used, by their own name or their alias. Any other is refused."""
    announce: bool = False
    """Tells the model its budgets, at the end of the first user message."""
    edit_history: bool = True
    """`false` allows [no rewriting](enforcement.md#without-rewriting) of what the model reads."""
    on_truncation: Annotated[Literal["record", "notice"], AnyCase] = "record"
    """For an agent that [drops earlier turns](observations.md#truncation)."""
    unknown_tool: Annotated[Literal["stop", "refuse"], AnyCase] | None = None
    """For a call of a tool that the request [did not offer](enforcement.md#unknown-tools)."""
    tools: dict[str, ToolRule] = Field(default_factory=dict)
    """By a tool's name or a glob, without a client's `mcp__SERVER__` prefix. An exact name wins, then the first glob;
    only that one rule applies. Each tool has its own count, under a glob too."""
    results: Results | None = None
    """[Cleans](observations.md#cleaning) the results of every tool that sets no value of its own."""
    rules: Rules = ()
    """Limits on calls by their arguments, or across tools. `extends` merges them by name."""
    finish_tools: dict[str, Ending] = Field(default_factory=dict)
    """Tools that end the task, each with its outcome. Neither `tool_calls` nor a glob refuses one, but an
    [inherited ban](#inheritance) does."""
    loops: Loops = Loops()
    """Each conversation is judged by itself."""
    text_actions: Annotated[TextActions, BeforeValidator(preset)] | None = None
    """`react`, `json`, or a `pattern`, for [actions in text](enforcement.md#actions-in-text)."""

    @property
    def stands_in_for(self) -> "Policy | None":
        """The policy in shadow mode, if this one is the stand-in that `enforced` made for it."""
        return None

    @property
    def pauses(self) -> bool:
        return self.on_limit == "pause"

    @property
    def wraps_up(self) -> bool:
        """Whether a stop is to be followed by a wrap-up."""
        return self.on_limit == "wrap_up" or (self.pauses and self.pause.then == "wrap_up")

    @property
    def as_configured(self) -> "Policy":
        """The policy with all of its rules, whether they are enforced or in shadow mode."""
        return self.stands_in_for or self

    @cached_property
    def enforced(self) -> "Policy":
        """The policy to enforce. In shadow mode that is a stand-in with no limit, which only keeps the counts."""
        if self.mode == "enforce":
            return self
        # Calls are still charged and remembered as they would be, so the stand-in keeps those settings.
        tools = {
            name: _NO_RULE.model_copy(update={"price": rule.charge or rule.price, "repeatable": rule.repeatable})
            for name, rule in self.tools.items()
        }
        return _StandIn.model_construct(
            name=self.name,
            scope=self.scope,
            pause=self.pause,
            finish_tools=self.finish_tools,
            text_actions=self.text_actions,
            tools=tools,
            rules=tuple(rule.without_limits() for rule in self.rules),
            limits=Limits(refusals=MAX_COUNT),
            original=self,
        )

    @property
    def watched(self) -> "Policy | None":
        """Another name for `stands_in_for`, which programs that embed runbrake may use."""
        return self.stands_in_for

    @property
    def acting(self) -> "Policy":
        """Another name for `enforced`, which programs that embed runbrake may use."""
        return self.enforced

    def bound_rules(self) -> list[BoundRule]:
        """Return every entry of `rules` that binds a request under this policy, each with its origin."""
        return [BoundRule(rule) for rule in self.rules]

    @cached_property
    def rulebook(self) -> Rulebook:
        of_guardrails = [bound for guardrail in self.guardrails for bound in guardrail.bound_rules()]
        return Rulebook(self.bound_rules() + of_guardrails)

    @cached_property
    def guardrails(self) -> "tuple[Guardrail, ...]":
        """Those that bind the request on top of this policy. Only `under` gives a policy any."""
        return ()

    @cached_property
    def enforced_guardrails(self) -> "tuple[Guardrail, ...]":
        return tuple(guardrail for guardrail in self.guardrails if guardrail.mode == "enforce")

    @cached_property
    def guardrails_limit_calls(self) -> bool:
        return any(guardrail.limits.tool_calls is not None for guardrail in self.enforced_guardrails)

    @cached_property
    def worked_out(self) -> dict[object, Any]:
        """What each function with `once_a_policy` has returned for this policy."""
        return {}

    @cached_property
    def _guarded(self) -> "dict[tuple[int, ...], Policy]":
        return {}

    def under(self, guardrails: "tuple[Guardrail, ...]") -> "Policy":
        """Return this policy with guardrails on top. Call it after `enforced`, since shadow mode does not lift them."""
        if not guardrails:
            return self
        # What is kept holds its guardrails, so no other can come to have their ids.
        key = tuple(map(id, guardrails))
        if key in self._guarded:
            return self._guarded[key]
        changes: dict[str, object] = {}
        original = self.stands_in_for
        if original:
            # A guardrail refuses calls in shadow mode too, and the agent may not bear a rewritten history.
            changes = {"original": original.under(guardrails), "edit_history": original.edit_history}
        guarded = self.model_copy(update=changes)
        vars(guarded)["guardrails"] = guardrails
        if len(self._guarded) < MAX_SETS_OF_GUARDRAILS:
            self._guarded[key] = guarded
        return guarded

    def tightest_limits(self) -> Limits:
        """Return the lowest value of each limit among the policy's and the enforced guardrails'. It is for telling."""
        lowest = {}
        for key, own in self.limits:
            values = [own, *(getattr(guardrail.limits, key) for guardrail in self.enforced_guardrails)]
            lowest[key] = min((value for value in values if value is not None), default=None)
        return self.limits.model_copy(update=lowest)

    def __copy__(self) -> Self:
        # `model_copy` makes a copy in order to change it, so what was worked out from the fields must not come along.
        other = super().__copy__()
        for name in vars(self).keys() - type(self).model_fields.keys() - {"guardrails"}:
            del vars(other)[name]
        return other

    def entry_for(self, tool: str) -> str | None:
        """Return the key of the entry in `tools` that gives a tool its settings, or None if there is none."""
        if tool in self.finish_tools and tool not in self.tools:
            # A tool that ends the task is under no glob, so that the model is able to finish.
            return None
        return _key_for(self.tools, tool)

    def rule_for(self, tool: str) -> str | None:
        """Return the key in `tools` that decides how often a tool may be called.

        That is the tool's own entry, unless the policy inherits a ban on the tool: see `config.bans`.
        """
        return self.entry_for(tool)

    @property
    def tool_patterns(self) -> list[str]:
        """Each name or glob of a tool in `tools` and `rules`. One that no call ever meets may be misspelt."""
        in_rules = [pattern for bound in self.rulebook.all for pattern in bound.rule.tool]
        return list(dict.fromkeys([*self.tools, *in_rules]))

    def patterns_met(self, tool: str) -> set[str]:
        """Return those of `tool_patterns` that apply to a call of a tool, whatever its arguments."""
        met = set(self.rulebook.patterns_met(tool))
        key = self.rule_for(tool)
        if key:
            met.add(key)
        return met

    def tool(self, name: str) -> ToolRule:
        """Return the rule that applies to a tool. A tool with no entry gets a rule that limits nothing."""
        return self.tools.get(name) or self.tools.get(self.entry_for(name) or "", _NO_RULE)

    @cached_property
    def cleans(self) -> bool:
        """Whether the results of any tool may be edited before the model reads them."""
        return bool(self.results) or any(rule.cleans for rule in self.tools.values())

    def results_of(self, tool: str) -> Results:
        """Return `results` for one tool, with each value that the tool sets in place of the policy's."""
        rule = self.tool(tool)
        own = {"max_bytes": rule.max_result_bytes, "cut_stack_traces": rule.cut_stack_traces}
        changes = {key: value for key, value in own.items() if value is not None}
        return (self.results or _NO_CLEANING).model_copy(update=changes)

    def is_priced(self, tool: str) -> bool:
        """Say whether `tools` or `rules` may put a cost on a call of a tool."""
        rules = (bound.rule for bound in self.rulebook.for_tool(tool))
        return self.tool(tool).is_priced or any(rule.price is not None or rule.cost is not None for rule in rules)

    def allows_model(self, *names: str) -> bool:
        """Say whether a model may be used under any of its names."""
        return fits_a_model(self.models, names)


def once_a_policy(work: Callable[[Policy], T]) -> Callable[[Policy], T]:
    """Keep a function's result with its policy, which never changes, so that no request works it out again."""

    @wraps(work)
    def remembering(policy: Policy) -> T:
        known: dict[object, T] = policy.worked_out
        if work not in known:
            known[work] = work(policy)
        return known[work]

    return remembering


class _StandIn(Policy):
    """What is enforced in place of a policy in shadow mode."""

    original: Policy

    @property
    def stands_in_for(self) -> Policy:
        return self.original
