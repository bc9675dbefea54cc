"""Reads the cost that a router or a gateway reports for a call, in USD."""

from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

from runbrake.formats.documents import Json, as_object

HEADER = "x-litellm-response-cost"
MAX_USD = 10**6
"""No call costs this much, so a larger figure is a mistake."""


class ReportedCost(NamedTuple):
    usd: Decimal
    is_only_a_fee: bool = False
    """The model's provider bills the tokens apart, and the router has not said for how much."""


def in_usage(usage: Json) -> ReportedCost | None:
    cost = usage.get("cost")
    # Perplexity itemises its cost.
    if isinstance(cost, dict):
        cost = cost.get("total_cost")
    usd = _amount(cost)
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
    """LiteLLM says 0 when it does not know: before a stream, and for a model that it has no price for."""
    usd = _amount(headers.get(HEADER))
    if not usd:
        return None
    return ReportedCost(usd)


def _amount(value: object) -> Decimal | None:
    if not isinstance(value, int | float | str):
        return None
    try:
        amount = Decimal(str(value))
    except InvalidOperation:
        return None
    if not amount.is_finite() or not 0 <= amount < MAX_USD:
        return None
    return amount
