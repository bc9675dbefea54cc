"""Reads the cost that a provider, a router or a gateway reports for a call, in USD."""

from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

from runbrake.formats.documents import Json, as_object

HEADER = "x-litellm-response-cost"
MAX_USD = 10**6
"""No call costs this much, so a larger figure is a mistake."""
_TICKS_A_USD = 10**10


class ReportedCost(NamedTuple):
    usd: Decimal
    is_only_a_fee: bool = False
    """The model's provider bills the tokens apart, and the router has not said for how much."""


def in_usage(usage: Json) -> ReportedCost | None:
    usd = _stated_in(usage)
    if usd is None:
        return None
    if usage.get("is_byok") is not True:
        return ReportedCost(usd)
    # With the customer's own key at the provider, `cost` is the router's fee alone.
    of_the_provider = _amount(as_object(usage.get("cost_details")).get("upstream_inference_cost"))
    if not of_the_provider:
        return ReportedCost(usd, is_only_a_fee=True)
    return ReportedCost(usd + of_the_provider)


def in_headers(headers: Mapping[str, str]) -> ReportedCost | None:
    usd = _amount(headers.get(HEADER))
    if usd is None:
        return None
    # LiteLLM says 0 for a reply from its cache. But a stream's headers leave before its cost can be known.
    is_whole = "json" in headers.get("content-type", "")
    if not usd and not is_whole:
        return None
    return ReportedCost(usd)


def _stated_in(usage: Json) -> Decimal | None:
    cost = usage.get("cost")
    if cost is None:
        # xAI has a unit of its own.
        return _amount(usage.get("cost_in_usd_ticks"), _TICKS_A_USD)
    if not isinstance(cost, dict):
        return _amount(cost)
    # Perplexity itemises its cost.
    if cost.get("currency") in (None, "USD", "usd"):
        return _amount(cost.get("total_cost"))
    return None


def _amount(value: object, units_a_usd: int = 1) -> Decimal | None:
    if value is None or not isinstance(value, int | float | str):
        return None
    try:
        amount = Decimal(str(value))
    except InvalidOperation:
        return None
    if not amount.is_finite() or not 0 <= amount < MAX_USD * units_a_usd:
        return None
    return amount / units_a_usd
