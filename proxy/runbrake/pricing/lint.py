"""What `check` can say only with the prices."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from runbrake.config.lint import Where
from runbrake.config.schema import Config
from runbrake.core.types import Usage
from runbrake.pricing.tariffs import tariff_anywhere

_A_CALL = Usage(10_000, 1000)


def cheaper_critics(config: Config) -> Iterator[tuple[Where, str]]:
    """The agent's model is one that `models` allows or, without that, one that `prices` names."""

    def cost(model: str) -> int:
        return tariff.cost(_A_CALL, {}) if (tariff := tariff_anywhere(config, model)) else 0

    for index, policy in enumerate(config.policies):
        if not (policy.critique and (critic := policy.critique.model)):
            continue
        priced = [name for name in config.prices if policy.allows_model(name) and not fnmatchcase(critic, name)]
        dearest = max((name.rstrip("-*") for name in (*(policy.models or ()), *priced)), key=cost, default=critic)
        if not tariff_anywhere(config, critic):
            if policy.limits.cost is not None or config.budgets:
                yield (
                    ("policies", index, "critique", "model"),
                    f"the critic {critic!r} has no price, so under a cost limit it is refused",
                )
        elif cost(critic) < cost(dearest):
            text = f"the critic {critic!r} is cheaper than {dearest!r}, and a weaker critic passes what it should catch"
            yield ("policies", index, "critique", "model"), text
