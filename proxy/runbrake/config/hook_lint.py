"""Warns of hooks that are valid, but will not do what their author is likely to want."""

from collections.abc import Iterator

from runbrake.config import hooks, templates
from runbrake.config.budgets import Budget
from runbrake.config.hooks import Hook
from runbrake.config.schema import Config

SHORTEST_KEY_BYTES = 24


def warnings(config: Config, hook: Hook) -> Iterator[tuple[str, str]]:
    """Yield each warning with the key that it is about."""
    secret = hook.secret
    if secret and not templates.REFERENCE.search(secret) and len(hooks.signing_key(secret)) < SHORTEST_KEY_BYTES:
        yield "secret", f"Standard Webhooks asks for a secret of at least {SHORTEST_KEY_BYTES} random bytes"

    budgets = [budget for budget in config.budgets.values() if _has_an_event_for(budget, hook)]
    if budgets and not any(_may_match(budget, hook) for budget in budgets):
        text = (
            "this hook hears of no budget: a budget has only the labels in its `by`, and those that its `match` fixes"
        )
        yield "match", text
    # A hook that has other events is of use already, and may list these for budgets that are yet to come.
    if not budgets and all(event.startswith("budget_") for event in hook.events):
        yield "events", "this hook never fires: `budget_spent` needs a budget, and `budget_warning` one with `warn_at`"


def _has_an_event_for(budget: Budget, hook: Hook) -> bool:
    return "budget_spent" in hook.events or ("budget_warning" in hook.events and budget.warn_at is not None)


def _may_match(budget: Budget, hook: Hook) -> bool:
    known = hooks.labels_of_a_counter(budget, dict.fromkeys(budget.by, ""))
    return hook.match.labels.keys() <= known.keys()
