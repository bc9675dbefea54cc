"""Checks what no single model can: settings that cannot work together, and those that are valid but unwise."""

from collections.abc import Iterator

from runbrake.config import auth_lint, guardrail_lint, hidden_rules, hook_lint, rule_lint, urls
from runbrake.config.budgets import Budget
from runbrake.config.policy import PAUSING_LIMITS, Critique, Pause, Policy
from runbrake.config.schema import Config
from runbrake.config.values import suggestion

Where = tuple[int | str, ...]
"""The path of a setting, such as `("policies", 0, "limits")`."""
_MISREAD_STATUSES = {
    401: "a bad key",
    407: "a proxy's demand for credentials",
    408: "a timeout",
    409: "a passing conflict",
    421: "a wrong connection",
    425: "a request that came too early",
    429: "a rate limit",
}
"""The statuses after which clients send a request again, and what they take each for."""


def mistakes(config: Config) -> Iterator[tuple[Where, str]]:
    """Yield the settings that cannot work together. A config with one does not load."""
    known = config.model_upstreams
    for index, policy in enumerate(config.policies):
        if not policy.critique:
            continue
        name = policy.critique.upstream
        if name and name not in known:
            text = f"upstream: no model upstream is named {name!r}; {suggestion(name, known)}"
            yield ("policies", index, "critique", "upstream"), text


def warnings(config: Config, team_policies: int = 0) -> Iterator[tuple[Where, str]]:
    """Yield the settings that are valid, but will not do what their author is likely to want.

    The first `team_policies` are a team's.
    """
    limits_cost = config.budgets_price_models or any(limits.cost is not None for limits in config.all_limits)
    has_prices = config.dollar or config.prices or config.unknown_model_price
    if limits_cost and not has_prices:
        yield ("currency",), "the built-in prices are in USD, so without `usd_rate` every model is refused as unpriced"
    for index, policy in enumerate(config.policies):
        # A team's policies are meant to come before the platform's.
        first = team_policies if index >= team_policies else 0
        if earlier := _hidden_by(config, first, index):
            text = f"policy {policy.name!r} is unreachable: {earlier.name!r} comes first, and matches all that it does"
            yield ("policies", index, "name"), text
        for where, text in _policy_warnings(config, policy):
            yield ("policies", index, *where), text
    for name, upstream in config.upstreams.items():
        for key, text in auth_lint.warnings(upstream):
            yield ("upstreams", name, key), text
    for name, budget in config.budgets.items():
        for key, text in _budget_warnings(config, budget):
            yield ("budgets", name, key), text
    for index, hook in enumerate(config.notify):
        for key, text in hook_lint.warnings(config, hook):
            yield ("notify", index, key), text
    yield from guardrail_lint.warnings(config)
    yield from _warn_at_warnings(config)


doubts = warnings
"""Another name for `warnings`, which programs that embed runbrake may use."""


def _hidden_by(config: Config, first: int, index: int) -> Policy | None:
    """Return the earlier policy that takes every request of the one at `index`, if there is one."""
    policy = config.policies[index]
    # A policy that others extend is of use even if no request reaches it.
    if any(each.extends == policy.name for each in config.policies):
        return None
    return next((each for each in config.policies[first:index] if each.match.covers(policy.match)), None)


def _policy_warnings(config: Config, policy: Policy) -> Iterator[tuple[Where, str]]:
    """Yield the warnings about one policy, each with a path that starts at the policy."""
    if not policy.edit_history:
        for where in _settings_that_edit_history(policy):
            yield where, f"`{where[-1]}` has no effect under `edit_history: false`"
    if policy.critique:
        for key, text in _critique_warnings(config, policy.critique):
            yield ("critique", key), text
    if policy.stop_status in _MISREAD_STATUSES:
        meaning = _MISREAD_STATUSES[policy.stop_status]
        yield ("stop_status",), f"many clients take {policy.stop_status} for {meaning}, and retry it; 403 is safer"
    if policy.unknown_tool and policy.text_actions:
        yield ("unknown_tool",), "a request offers no list for actions in text, so all pass"
    for name in policy.tools:
        for key, text in _tool_warnings(config, policy, name):
            yield ("tools", name, key), text
    yield from _pause_warnings(config, policy)
    yield from rule_lint.warnings(policy.rules, config.can_cost(policy))
    yield from hidden_rules.warnings(policy, config.policy_named(policy.extends))


def _pause_warnings(config: Config, policy: Policy) -> Iterator[tuple[Where, str]]:
    limits = policy.limits
    if not policy.pauses:
        if policy.pause.then != "stop":
            yield ("pause", "then"), "`then` has no effect without `on_limit: pause`"
        elif policy.pause != Pause() and not policy.under(config.guardrails).rulebook.has_approvals:
            yield ("pause",), "`pause` has no effect without `on_limit: pause` or a rule with `approve`"
    elif all(getattr(limits, key) is None for key in PAUSING_LIMITS):
        yield ("on_limit",), "`pause` has no effect without a limit on steps, duration, tokens or cost"
    elif (limits.cost, limits.tokens) != (None, None) and config.limits_to_show(policy).output_tokens is None:
        text = (
            "a pause with no `output_tokens` may come early: a call with no cap of its own must have room for the "
            "longest reply that its model can write. Set `limits.output_tokens`"
        )
        yield ("on_limit",), text


def _warn_at_warnings(config: Config) -> Iterator[tuple[Where, str]]:
    # Any limit in the config may come to count, as a guardrail's or as an ancestor's.
    if any(limits.can_run_low for limits in config.all_limits):
        return
    for section in ("policies", "guardrails"):
        for index, owner in enumerate(getattr(config, section)):
            if owner.limits.warn_at is not None:
                text = "`warn_at` has no effect without a limit on steps, cost, tokens or duration"
                yield (section, index, "limits", "warn_at"), text


def _budget_warnings(config: Config, budget: Budget) -> Iterator[tuple[str, str]]:
    if not budget.tool:
        return
    for name in budget.tool:
        problem = rule_lint.about_a_tool_name(name, budget.calls)
        if problem:
            yield "tool", problem
    if budget.cost is not None and not config.tools_can_cost:
        yield "cost", "no tool has a price or an endpoint that could report one, so this cost stays at zero"


def _critique_warnings(config: Config, critique: Critique) -> Iterator[tuple[str, str]]:
    if critique.revisions > 2:
        yield "revisions", "more than 2 revisions seldom improve an answer, and each costs a step and a critic's call"
    # What follows matters only if the agent can be at another upstream than the critic.
    name = critique.upstream
    if not name or all(each == name for each in config.model_upstreams):
        return
    if not critique.model:
        yield "upstream", f"with no `model`, {name!r} is asked for the agent's own, which it may not have"
    url = config.upstreams[name].url
    if urls.is_vertex(url) and not urls.names_a_location(url):
        yield (
            "upstream",
            f"to be asked for another upstream's agent, {name!r} needs /projects/P/locations/L in its `url`",
        )
    if not config.upstreams[name].logs_in:
        yield (
            "upstream",
            f"{name!r} has no `headers` or `auth`, and an agent's key for another upstream is never sent to it",
        )


def _settings_that_edit_history(policy: Policy) -> Iterator[Where]:
    if policy.announce:
        yield ("announce",)
    if policy.limits.warn_at:
        yield ("limits", "warn_at")
    if policy.wraps_up:
        yield ("pause", "then") if policy.pauses else ("on_limit",)
    if policy.critique and policy.critique.revisions:
        yield ("critique", "revisions")
    if policy.on_truncation == "notice":
        yield ("on_truncation",)
    for key, value in policy.results or ():
        if value:
            yield ("results", key)
    for name, rule in policy.tools.items():
        for key in ("max_result_bytes", "keep", "cut_stack_traces"):
            if getattr(rule, key):
                yield ("tools", name, key)


def _tool_warnings(config: Config, policy: Policy, name: str) -> Iterator[tuple[str, str]]:
    rule = policy.tools[name]
    problem = rule_lint.about_a_tool_name(name, rule.calls)
    if problem:
        yield "", problem
    if rule.timeout and not config.has_tool_endpoints:
        yield "timeout", f"the timeout of {name!r} needs an mcp or http upstream: a tool inside the agent cannot be cut"
    if rule.cost is not None and not config.can_cost(policy, name):
        yield "cost", f"{name!r} has no price and no endpoint that could report one, so its cost stays at zero"
    if rule.cost_per_call is not None and rule.charge > rule.cost_per_call:
        yield "price", f"the price of {name!r} is above its cost_per_call, so every call is refused"
