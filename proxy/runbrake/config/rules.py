"""The model of an entry in `rules`, and the rules that bind a request, each with where it came from.

The docstrings of `Rule` and of its fields are part of the reference that users read.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError
from pydantic_core import PydanticCustomError

from runbrake.config import expressions, globs
from runbrake.config.conditions import Condition, plain
from runbrake.config.values import AnyCase, Count, Model, Money, Title

MAX_TOOLS_INDEXED = 256
Mode = Annotated[Literal["enforce", "shadow"], AnyCase]
Ending = Annotated[Literal["completed", "needs_input", "gave_up"], AnyCase]
Conditions = dict[Annotated[str, AfterValidator(expressions.checked)], Annotated[Condition, BeforeValidator(plain)]]


class Rule(Model):
    """[Every rule that matches a call applies](rules.md). Each has one count for all the calls that it matches."""

    name: Title
    """Unique in its list. A refusal names it, and its count is kept under it."""
    tool: tuple[str, ...]
    """Names or globs, without a client's `mcp__SERVER__` prefix."""
    when: Conditions = Field(default_factory=dict)
    """From JMESPath over the call's arguments to a condition. All must fit. Of a list, one item must."""
    unless: Conditions = Field(default_factory=dict)
    """The same, for the calls that the rule leaves alone. Of a list, every item must fit."""
    calls: Count | None = None
    """The most calls. `0` forbids them."""
    cost: Money | None = None
    """The most that they may cost together."""
    price: Money | None = None
    """What one costs. The highest price wins, that in `tools` included."""
    approve: bool = False
    """Such a call [waits for a person](pauses.md#approve-a-call), and runs only if they approve it."""
    message: Annotated[str, Field(max_length=1000)] | None = None
    """The model reads it in a refusal."""
    finishes: Ending | None = None
    """Such a call [ends the task](rules.md#calls-that-finish) with this outcome, and no count refuses it."""
    mode: Mode = "enforce"
    """[`shadow`](rules.md#shadow-mode) only records what this rule would have done."""

    @property
    def has_conditions(self) -> bool:
        return bool(self.when or self.unless)

    @property
    def has_a_limit(self) -> bool:
        return self.calls is not None or self.cost is not None

    @property
    def can_refuse(self) -> bool:
        return self.has_a_limit or self.approve

    def is_for(self, tool: str) -> bool:
        return globs.any_matches(self.tool, tool)

    def without_limits(self) -> "Rule":
        """Return the rule as a policy in shadow mode has it: it counts, charges and finishes, and refuses nothing."""
        return self.model_copy(update={"calls": None, "cost": None, "approve": False})

    def only_its_approval(self) -> "Rule":
        return self.model_copy(update={"calls": None, "cost": None, "price": None, "finishes": None})


def _with_unique_names(rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
    seen = set()
    for index, rule in enumerate(rules):
        if rule.name in seen:
            # A plain ValueError would be reported at the list's line, and not at the rule's.
            problem = PydanticCustomError("repeated", "two rules are named {name}", {"name": repr(rule.name)})
            raise ValidationError.from_exception_data(
                "rules", [{"type": problem, "loc": (index, "name"), "input": rule}]
            )
        seen.add(rule.name)
    return rules


Rules = Annotated[tuple[Rule, ...], AfterValidator(_with_unique_names)]


class BoundRule:
    """A rule, and where a request got it from."""

    def __init__(
        self, rule: Rule, guardrail: str = "", per_turn: bool = True, shadow: bool = False, is_a_guests: bool = False
    ) -> None:
        self.rule = rule
        self.guardrail = guardrail
        """The name of the guardrail that has the rule. It is empty for a policy's."""
        self.per_turn = per_turn
        """Whether its count starts afresh: with the policy's limits, or with a guardrail's own turn."""
        self.shadow = shadow or rule.mode == "shadow"
        self.is_the_policys = not guardrail and not is_a_guests
        """Only then can a person raise its count."""
        self.is_a_firm_ban = rule.calls == 0 and not self.is_the_policys
        """A ban from outside the trajectory's policy refuses even a call that finishes."""
        # No name holds a tab, so a policy's rule never shares a guardrail's count.
        self.key = f"{guardrail}\t{rule.name}" if guardrail else rule.name
        """What its count is stored under."""
        self.when = [(expression, condition.test) for expression, condition in rule.when.items()]
        self.unless = [(expression, condition.test) for expression, condition in rule.unless.items()]

    @property
    def title(self) -> str:
        if self.guardrail:
            return f"the rule {self.rule.name!r} of the guardrail {self.guardrail!r}"
        return f"the rule {self.rule.name!r}"


class Rulebook:
    """The rules that bind a request, with the answers that each step asks of them worked out once."""

    def __init__(self, rules: Sequence[BoundRule]) -> None:
        # Of the rules that refuse a call, the model reads the first. A guardrail's and a ban say the most.
        self.all = sorted(rules, key=lambda bound: (bound.shadow, not bound.guardrail, bound.rule.calls != 0))
        self.has_shadow = any(bound.shadow for bound in rules)
        self.could_refuse = any(map(could_refuse, rules))
        self.has_approvals = any(bound.rule.approve for bound in rules)
        self.asks_approval = any(bound.rule.approve and not bound.shadow for bound in rules)
        self.finishing = [bound for bound in self.all if bound.rule.finishes]
        self.for_tool: Callable[[str], list[BoundRule]] = lru_cache(MAX_TOOLS_INDEXED)(self._for_tool)
        self.patterns_met: Callable[[str], frozenset[str]] = lru_cache(MAX_TOOLS_INDEXED)(self._patterns_met)

    def _for_tool(self, tool: str) -> list[BoundRule]:
        return [bound for bound in self.all if bound.rule.is_for(tool)]

    def _patterns_met(self, tool: str) -> frozenset[str]:
        return frozenset(each for bound in self.for_tool(tool) for each in bound.rule.tool if globs.matches(each, tool))


def could_refuse(bound: BoundRule) -> bool:
    """Say whether a call can be refused because of this rule. A price can take it past another budget."""
    return not bound.shadow and (bound.rule.can_refuse or bound.rule.price is not None)
