"""What a model call costs: at worst before it leaves, and in fact afterwards."""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

from runbrake.core.types import Usage
from runbrake.formats.base import CostParams
from runbrake.pricing.rates import Rates, Tariff, Tier


class Prices(Protocol):
    @property
    def tariff(self) -> Tariff | None:
        """The tariff of the model that the request asks for, if it has a price."""

    def at_worst(self, usage: Usage) -> int:
        """Price a usage at the dearest rates that could apply to this request."""

    def charge(self, usage: Usage, tier: Tier, other_model: str = "") -> int:
        """Price what was used. A provider may have run another model for a part of the work."""


class ListPrices:
    """The prices of a live request, from the config or the built-in list."""

    def __init__(self, find_tariff: Callable[[str], Tariff | None], model: str, cost_params: CostParams) -> None:
        self._find_tariff = find_tariff
        self._model = model
        self._cost_params = cost_params
        self._worst_rates: dict[int, Rates] = {}
        """By input size. Fitting a cap prices one input with many outputs."""

    @cached_property
    def tariff(self) -> Tariff | None:
        return self._find_tariff(self._model)

    def at_worst(self, usage: Usage) -> int:
        if not self.tariff:
            return 0
        if usage.input not in self._worst_rates:
            rates = self.tariff.rates(usage.input, self._cost_params.tier)
            self._worst_rates[usage.input] = rates.at_worst(self._cost_params.cache_seconds)
        return self._worst_rates[usage.input].cost(usage)

    def charge(self, usage: Usage, tier: Tier, other_model: str = "") -> int:
        tariff = self.tariff
        if other_model:
            tariff = self._find_tariff(other_model) or tariff
        if not tariff:
            return 0
        return tariff.cost(usage, tier)
