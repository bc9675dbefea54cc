"""Claude's thinking budget, which must stay below the cap on output.

It is a field of Anthropic Messages, and gateways also take it in a Chat Completions request and pass it on.
"""

from runbrake.formats.base import LEAST_OUTPUT
from runbrake.formats.body import Body
from runbrake.formats.documents import Json, Raw, as_count, as_object, dumps

LEAST_BUDGET = 1024
"""The provider refuses a smaller budget."""


def _budget(setting: object) -> int:
    return as_count(as_object(setting).get("budget_tokens"))


def least_output_with(setting: object) -> int:
    """Return the lowest cap under which a request with this setting for thinking is still of use."""
    if _budget(setting):
        return LEAST_BUDGET + 1
    return LEAST_OUTPUT


def fitted(setting: object, cap: int) -> Json | None:
    """Return a setting whose budget is below `cap` and leaves room for an answer, or None if this one will do."""
    budget = _budget(setting)
    if not budget or budget < cap:
        return None
    if cap <= LEAST_BUDGET:
        return {"type": "disabled"}
    return as_object(setting) | {"budget_tokens": max(LEAST_BUDGET, cap // 2)}


def least_output(body: Body) -> int:
    return least_output_with(body.get("thinking"))


def fitted_below(body: Body, cap: int) -> dict[str, Raw]:
    """Return the fields to change, so that the request's `thinking` fits below `cap`."""
    setting = fitted(body.get("thinking"), cap)
    return {"thinking": dumps(setting)} if setting else {}
