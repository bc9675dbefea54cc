"""Settings that are valid, and that will not do what their author is likely to want."""

from collections.abc import Iterator

from runbrake.config import hidden_rules
from runbrake.config.policy import Critique, Policy, ToolRule
from runbrake.config.schema import MODEL_KINDS, Config
from runbrake.config.values import suggestion

Where = tuple[int | str, ...]
"""The path of a setting."""


def doubts(config: Config) -> Iterator[tuple[Where, str]]:
    has_endpoints = any(upstream.kind in ("mcp", "http") for upstream in config.upstreams.values())
    caps_cost = config.budgets or any(policy.limits.cost is not None for policy in config.policies)
    if caps_cost and not (config.dollar or config.prices or config.unknown_model_price):
        yield ("currency",), "the built-in prices are in USD, so without `usd_rate` every model is refused as unpriced"
    for index, policy in enumerate(config.policies):
        if first := next((each for each in config.policies[:index] if each.match.covers(policy.match)), None):
            is_a_base = any(each.extends == policy.name for each in config.policies)
            if not is_a_base:
                yield (
                    ("policies", index, "name"),
                    f"policy {policy.name!r} is unreachable: {first.name!r} comes first, and matches all that it does",
                )
        for where in () if policy.edit_history else _rewrites(policy):
            yield ("policies", index, *where), f"`{where[-1]}` has no effect under `edit_history: false`"
        for key, text in _critique_doubts(config, policy.critique) if policy.critique else ():
            yield ("policies", index, "critique", key), text
        if policy.unknown_tool and policy.text_actions:
            yield ("policies", index, "unknown_tool"), "a request offers no list for actions in text, so all pass"
        for name, rule in policy.tools.items():
            for key, text in _tool_doubts(name, rule, has_endpoints):
                yield ("policies", index, "tools", name, key), text
        for where, text in hidden_rules.warnings(policy, config.policy_named(policy.extends)):
            yield ("policies", index, *where), text


def mistakes(config: Config) -> Iterator[tuple[Where, str]]:
    """Settings that cannot work together."""
    known = [name for name, upstream in config.upstreams.items() if upstream.kind in MODEL_KINDS]
    for index, policy in enumerate(config.policies):
        if policy.critique and (name := policy.critique.upstream) and name not in known:
            yield (
                ("policies", index, "critique", "upstream"),
                f"upstream: no model upstream is named {name!r}; {suggestion(name, known)}",
            )


def _critique_doubts(config: Config, rule: Critique) -> Iterator[tuple[str, str]]:
    if rule.revisions > 2:
        yield "revisions", "more than 2 revisions seldom improve an answer, and each costs a step and a critic's call"
    others = [name for name, each in config.upstreams.items() if each.kind in MODEL_KINDS and name != rule.upstream]
    if rule.upstream and others and not rule.model:
        yield "upstream", f"with no `model`, {rule.upstream!r} is asked for the agent's own, which it may not have"
    if rule.upstream and others and not config.upstreams[rule.upstream].headers:
        yield (
            "upstream",
            f"{rule.upstream!r} has no `headers`, and an agent's key for another upstream is never sent to it",
        )


def _rewrites(policy: Policy) -> Iterator[tuple[str, ...]]:
    """The settings that change what the model reads."""
    if policy.announce:
        yield ("announce",)
    if policy.on_limit == "wrap_up":
        yield ("on_limit",)
    if policy.critique and policy.critique.revisions:
        yield ("critique", "revisions")
    if policy.on_truncation == "notice":
        yield ("on_truncation",)
    for name, rule in policy.tools.items():
        yield from (
            ("tools", name, key) for key in ("max_result_bytes", "keep", "cut_stack_traces") if getattr(rule, key)
        )


def _tool_doubts(name: str, rule: ToolRule, has_endpoints: bool) -> Iterator[tuple[str, str]]:
    if name.startswith("mcp__"):
        yield "", f"{name!r} matches no call, because a tool is named without its mcp__SERVER__ prefix"
    if rule.timeout and not has_endpoints:
        yield "timeout", f"the timeout of {name!r} needs an mcp or http upstream: a tool inside the agent cannot be cut"
    if rule.cost is not None and not rule.charge and not has_endpoints:
        yield "cost", f"{name!r} has no price and no endpoint that could report one, so its cost stays at zero"
    if rule.cost_per_call is not None and rule.charge > rule.cost_per_call:
        yield "price", f"the price of {name!r} is above its cost_per_call, so every call is refused"
