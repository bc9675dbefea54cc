"""What a model call costs: at worst before it leaves, and in fact afterwards."""

import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from runbrake import money
from runbrake.config.values import MAX_AMOUNT
from runbrake.core.types import Unpriced, Usage
from runbrake.formats import caching, cloud_tiers, reported_cost
from runbrake.formats.base import CostParams
from runbrake.formats.reply import Reply
from runbrake.formats.reported_cost import ReportedCost
from runbrake.pricing.rates import Rates, Tariff, Tier

USUAL_IMAGE_MODEL = "gpt-image-1"
"""Its price is charged for images whose model is not named, or has no price. It is the dearest of its family."""
_DATE = re.compile(r"[-@]\d{4}-?\d\d-?\d\d$")
_at_worst = lru_cache(maxsize=256)(Rates.at_worst)


class Bill(Struct, frozen=True):
    cost: int
    model: str = ""
    """The model whose price was charged, if that is not the one which was asked for."""
    unpriced: Sequence[Unpriced] = ()
    is_reported: bool = False
    surcharge: int = 0
    """How much of a reported cost a hold for the same tokens would not have covered."""


class Prices(Protocol):
    @property
    def tariff(self) -> Tariff | None:
        """The tariff of the model that the request asks for, if it has a price."""

    def at_worst(self, usage: Usage) -> int:
        """Price a usage at the dearest rates that could apply to this request."""

    def bill(self, usage: Usage, reply: Reply | None, headers: Mapping[str, str]) -> Bill:
        """Price what was used. `usage` is the reply's own, or an estimate of it."""


def other_models(reply: Reply, cost_params: CostParams) -> list[str]:
    """Return the models whose prices a reply may need, beside that of the one which was asked for."""
    models = [model for model, _ in reply.side_calls]
    if reply.fell_back or cost_params.fallbacks:
        models.append(reply.model)
    if reply.images:
        models.append(cost_params.image_model or USUAL_IMAGE_MODEL)
    return list(filter(None, models))


class ListPrices:
    """The prices of a live request: from the config or the built-in list, unless the upstream reports the cost."""

    def __init__(
        self,
        find_tariff: Callable[[str], Tariff | None],
        model: str,
        cost_params: CostParams,
        takes_reports: bool = True,
        dollar: Decimal | None = None,
    ) -> None:
        """`dollar` is the worth of one USD in the config's currency, if that is known."""
        self._find_tariff = find_tariff
        self._model = model
        self._cost_params = cost_params
        self._takes_reports = takes_reports
        self._dollar = dollar
        self._rates_by_input: dict[int, list[Rates]] = {}
        self._worst_costs: dict[Usage, int] = {}

    @cached_property
    def tariff(self) -> Tariff | None:
        return self._find_tariff(self._model)

    # Before the call

    def at_worst(self, usage: Usage) -> int:
        if usage not in self._worst_costs:
            self._worst_costs[usage] = max([rates.cost(usage) for rates in self._worst_rates(usage.input)], default=0)
        return self._worst_costs[usage]

    def _worst_rates(self, input_tokens: int) -> list[Rates]:
        """Return those of each model that may answer. Fitting a cap prices one input with many outputs."""
        if input_tokens not in self._rates_by_input:
            params = self._cost_params
            tariffs = filter(None, [self.tariff, *map(self._find_tariff, params.fallbacks)])
            self._rates_by_input[input_tokens] = [
                _at_worst(tariff.rates_for(input_tokens, params.tier), params.cache_seconds) for tariff in tariffs
            ]
        return self._rates_by_input[input_tokens]

    # After it

    def bill(self, usage: Usage, reply: Reply | None, headers: Mapping[str, str]) -> Bill:
        reply = reply or Reply({}, None, ended=False)
        tier = {**self._cost_params.tier, **cloud_tiers.in_headers(headers), **reply.tier}
        listed = self._by_the_list(usage, reply, tier)
        reported = reply.cost or reported_cost.in_headers(headers)
        if not reported or not self._takes_reports:
            return listed
        # That an error was free says nothing of what the next call will cost.
        if not reported.usd and not usage.tokens:
            return listed
        if not self._dollar:
            return replace(listed, unpriced=[*listed.unpriced, Unpriced.REPORTED_COST])
        return self._as_reported(reported, self._dollar, listed, usage)

    def _as_reported(self, reported: ReportedCost, dollar: Decimal, listed: Bill, usage: Usage) -> Bill:
        cost = round(min(reported.usd * dollar, Decimal(MAX_AMOUNT)) * money.UNIT)
        if reported.is_only_a_fee:
            return replace(listed, cost=listed.cost + cost)
        surcharge = max(0, cost - self.at_worst(Usage(usage.input, usage.output)))
        return Bill(cost, listed.model, is_reported=True, surcharge=surcharge)

    def _by_the_list(self, usage: Usage, reply: Reply, tier: Tier) -> Bill:
        params = self._cost_params
        if params.cache_seconds == caching.HALF_A_DAY and not usage.cache_write_1h:
            usage = replace(usage, cache_write_1h=usage.cache_write)
        model = self._answered_by(reply)
        work = [(model, usage)]
        if reply.shares and not self.tariff:
            work = list(reply.shares)
        parts = [self._price(name, used, tier) for name, used in (*work, *reply.side_calls)]
        if reply.images:
            parts.append(self._price_images(reply.images))
        cost = 0
        unpriced = set(reply.unpriced)
        for part in parts:
            cost += part.cost
            unpriced.update(part.unpriced)
        if usage.tokens:
            unpriced.update(params.unpriced)
        return Bill(cost, model, sorted(unpriced))

    def _answered_by(self, reply: Reply) -> str:
        """Return the model to charge, or nothing if it is the one that was asked for.

        A reply's name for its model is mostly another name for that one, whose price the operator may have set. So it
        counts only where another model may have answered, or where it alone has a price, as for a deployment's name.
        """
        fallbacks = self._cost_params.fallbacks
        if not (reply.fell_back or fallbacks or not self.tariff):
            return ""
        model = self._as_requested(reply.model)
        if model and not self.tariff and not self._find_tariff(model):
            return ""
        return model

    def _as_requested(self, model: str) -> str:
        """Return the request's name for a model that a reply names, perhaps with a date. Its own model has none."""
        for name in (model, _DATE.sub("", model)):
            if name == self._model:
                return ""
            if name in self._cost_params.fallbacks:
                return name
        return model

    def _price(self, model: str, usage: Usage, tier: Tier) -> Bill:
        if not usage.tokens:
            return Bill(0)
        tariff = self.tariff
        unpriced = []
        model = self._as_requested(model)
        if model:
            tariff = self._find_tariff(model)
        if model and not tariff:
            tariff = self.tariff
            unpriced.append(Unpriced.OTHER_MODEL)
        if not tariff:
            return Bill(0, unpriced=[Unpriced.NO_PRICE])
        return Bill(tariff.cost(usage, tier), unpriced=[*unpriced, *tariff.gaps(usage, tier)])

    def _price_images(self, usage: Usage) -> Bill:
        named = self._cost_params.image_model
        tariff = self._find_tariff(named) if named else None
        if tariff and not tariff.is_for_unknown_models:
            return Bill(tariff.cost(usage, {}))
        usual = self._price(USUAL_IMAGE_MODEL, usage, {})
        return Bill(usual.cost, unpriced=[Unpriced.IMAGE_GENERATION])
