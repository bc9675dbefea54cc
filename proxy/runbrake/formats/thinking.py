"""Claude's thinking budget, which must stay below the cap on output.

It is a field of Anthropic Messages, and gateways also take it in a Chat Completions request and pass it on.
"""

from runbrake.formats.base import LEAST_OUTPUT
from runbrake.formats.body import Body
from runbrake.formats.documents import Raw, as_count, as_object, dumps

LEAST_BUDGET = 1024
"""The provider refuses a smaller budget."""


def _budget(body: Body) -> int:
    return as_count(as_object(body.get("thinking")).get("budget_tokens"))


def least_output(body: Body) -> int:
    """Return the lowest cap under which the request is still of use."""
    if _budget(body):
        return LEAST_BUDGET + 1
    return LEAST_OUTPUT


def fitted_below(body: Body, cap: int) -> dict[str, Raw]:
    """Return the fields to change, so that the budget is below `cap` and leaves room for an answer."""
    budget = _budget(body)
    if not budget or budget < cap:
        return {}
    if cap <= LEAST_BUDGET:
        return {"thinking": dumps({"type": "disabled"})}
    lowered = max(LEAST_BUDGET, cap // 2)
    return {"thinking": dumps(as_object(body.get("thinking")) | {"budget_tokens": lowered})}
