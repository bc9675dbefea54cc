"""Finds the settings of a policy that a guardrail is sure to overrule, and guardrails that do nothing."""

from collections.abc import Iterator

from runbrake import money
from runbrake.config import globs, rule_lint
from runbrake.config.guardrails import Guardrail
from runbrake.config.policy import Policy, ToolRule
from runbrake.config.rules import Rule
from runbrake.config.schema import Config

Found = Iterator[tuple[tuple[int | str, ...], str]]
_OF_ONE_CALL = ("output_tokens", "retries")
"""These limits do not add up over turns."""


def warnings(config: Config) -> Found:
    for index, guardrail in enumerate(config.guardrails):
        sets_a_limit = any(value is not None for _, value in guardrail.limits)
        if not (sets_a_limit or guardrail.rules or guardrail.models is not None):
            yield ("guardrails", index, "name"), f"the guardrail {guardrail.name!r} has no limits, models or rules"
        for where, text in rule_lint.warnings(guardrail.rules, config.tools_can_cost):
            yield ("guardrails", index, *where), text

    for index, policy in enumerate(config.policies):
        # Where a guardrail binds only some of a policy's requests, the policy's limits are of use to the others.
        for guardrail in config.guardrails_over(policy):
            for where, text in _overruled(config, policy, guardrail):
                yield ("policies", index, *where), text


def _overruled(config: Config, policy: Policy, guardrail: Guardrail) -> Found:
    spans_more = guardrail.spans_less_than(policy)
    for key, most in guardrail.limits:
        if key in policy.limits.model_fields_set and key != "warn_at" and (key in _OF_ONE_CALL or not spans_more):
            for text in _above(key, getattr(policy.limits, key), most, guardrail):
                yield ("limits", key), text

    for rule in guardrail.rules:
        if rule.mode == "enforce" and not (spans_more and rule.calls != 0):
            yield from _above_a_rule(policy, rule, guardrail)

    has_aliases = any(upstream.models for upstream in config.upstreams.values())
    if has_aliases:
        return
    for index, model in enumerate(policy.models or ()):
        if not globs.is_glob(model) and not guardrail.allows_model(model):
            yield ("models", index), f"the guardrail {guardrail.name!r} does not allow {model!r}"
    critic = policy.critique.model if policy.critique else None
    if critic and not guardrail.allows_model(critic):
        yield ("critique", "model"), f"the guardrail {guardrail.name!r} does not allow {critic!r}, so the critic fails"


def _above_a_rule(policy: Policy, limit: Rule, guardrail: Guardrail) -> Found:
    """Compare a guardrail's rule with the policy's budgets for calls that it is sure to count too."""

    def is_counted(tool: str) -> bool:
        return any(globs.is_within(tool, pattern) for pattern in limit.tool)

    budgets: list[tuple[tuple[int | str, ...], Rule | ToolRule]] = []
    for tool, entry in policy.tools.items():
        if is_counted(tool) and not limit.has_conditions:
            budgets.append((("tools", tool), entry))
    for index, rule in enumerate(policy.rules):
        same_calls = not limit.has_conditions or (rule.when, rule.unless) == (limit.when, limit.unless)
        if same_calls and all(map(is_counted, rule.tool)):
            budgets.append((("rules", index), rule))
    for where, budget in budgets:
        for key in ("calls", "cost"):
            for text in _above(key, getattr(budget, key), getattr(limit, key), guardrail):
                yield (*where, key), text


def _above(key: str, value: float | None, most: float | None, guardrail: Guardrail) -> Iterator[str]:
    if value is not None and most is not None and value > most:
        amounts = f"{_shown(key, value)} is above the {_shown(key, most)}"
        yield f"{key}: {amounts} of the guardrail {guardrail.name!r}, which holds all the same"


def _shown(key: str, value: float) -> str:
    if key == "cost":
        return money.text(int(value))
    if key == "duration":
        return f"{value:g} s"
    return str(value)
