"""Finds the warnings of `runbrake check` that need prices."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import partial

from runbrake.config.lint import Where
from runbrake.config.policy import Policy
from runbrake.config.schema import Config
from runbrake.core.types import Usage
from runbrake.pricing.tariffs import tariff_anywhere

_TYPICAL_CALL = Usage(10_000, 1000)
"""Models are compared by what this would cost."""


def cheaper_critics(config: Config) -> Iterator[tuple[Where, str]]:
    """Warn of each critic that has no price under a cost limit, or that is cheaper than the agent's model."""
    for index, policy in enumerate(config.policies):
        if not policy.critique or not policy.critique.model:
            continue
        critic = policy.critique.model
        where = ("policies", index, "critique", "model")
        if not tariff_anywhere(config, critic):
            if policy.limits.cost is not None or config.budgets_price_models:
                yield where, f"the critic {critic!r} has no price, so under a cost limit it is refused"
            continue
        dearest = max(_agent_models(config, policy, critic), key=partial(_cost, config), default=critic)
        if _cost(config, critic) < _cost(config, dearest):
            text = f"the critic {critic!r} is cheaper than {dearest!r}, and a weaker critic passes what it should catch"
            yield where, text


def _agent_models(config: Config, policy: Policy, critic: str) -> list[str]:
    """Guess the agent's models: those that `models` lists, and the allowed ones that `prices` names."""
    patterns = list(policy.models or ())
    patterns += [name for name in config.prices if policy.allows_model(name) and not fnmatchcase(critic, name)]
    # A glob such as `gpt-5*` is priced as its stem.
    return [pattern.rstrip("-*") for pattern in patterns]


def _cost(config: Config, model: str) -> int:
    tariff = tariff_anywhere(config, model)
    return tariff.cost(_TYPICAL_CALL, {}) if tariff else 0
