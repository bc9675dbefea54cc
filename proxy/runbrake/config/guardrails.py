"""The model of a guardrail, which binds a request on top of its policy.

The docstrings of these models and of their fields are part of the reference that users read.
"""

from runbrake.config.match import Match
from runbrake.config.policy import Limits, Policy, Scope, fits_a_model
from runbrake.config.rules import BoundRule, Mode, Rules, could_refuse
from runbrake.config.values import Count, Model, Title


class GuardrailLimits(Limits):
    """The keys of a policy's `limits`. One that is left out is off, `refusals` too."""

    refusals: Count | None = None  # type: ignore[assignment]
    """So many steps may have a call refused, for whatever reason. The next refusal is a stop."""


class Guardrail(Model):
    """[Every guardrail that matches applies](guardrails.md), on top of the policy. No policy can loosen one."""

    name: Title
    """Unique. A stop or a refusal names it."""
    match: Match = Match()
    """All of it must fit. Left out, it matches everything."""
    mode: Mode = "enforce"
    """[`shadow`](enforcement.md#shadow-mode) only records what the guardrail would have done."""
    scope: Scope = "conversation"
    """`turn` starts its counts afresh for each message of a chat. The policy's `scope` does not."""
    limits: GuardrailLimits = GuardrailLimits()
    """They hold beside the policy's, so the tighter value wins. `refusals` has no default here."""
    models: tuple[str, ...] | None = None
    """Globs of the models that may be used, by a critic too. Any other is refused."""
    rules: Rules = ()
    """They hold beside the policy's, with counts of their own."""

    @property
    def limits_calls(self) -> bool:
        return self.limits.tool_calls is not None or any(could_refuse(BoundRule(rule)) for rule in self.rules)

    def spans_less_than(self, policy: Policy) -> bool:
        """Say whether this counts each turn while a policy counts them all, so that its limits may well be higher."""
        return self.scope == "turn" and policy.scope != "turn"

    def allows_model(self, *names: str) -> bool:
        return fits_a_model(self.models, names)

    def bound_rules(self) -> list[BoundRule]:
        return [BoundRule(rule, self.name, self.scope == "turn", self.mode == "shadow") for rule in self.rules]
