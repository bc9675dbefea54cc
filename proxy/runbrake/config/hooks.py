"""The model of a hook, which is an entry of `notify`.

The docstrings of this model and of its fields are the reference that users read: `make docs` renews it.
"""

import base64
import binascii
from collections.abc import Callable, Mapping
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field

from runbrake.config import globs, templates, urls
from runbrake.config.budgets import Budget
from runbrake.config.match import Match
from runbrake.config.values import SIGN_OF_A_SECRET, AnyCase, Model

MAX_HOOKS = 20
Event = Literal["paused", "stopped", "budget_warning", "budget_spent"]
_SECRET_PREFIX = "whsec_"


def signing_key(secret: str) -> bytes:
    """Return the bytes that a secret stands for, or raise ValueError."""
    encoded = secret.removeprefix(_SECRET_PREFIX).rstrip("=")
    try:
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except binascii.Error:
        key = b""
    if not key or not secret.startswith(_SECRET_PREFIX):
        raise ValueError("expected whsec_ and then base64, as from `echo whsec_$(openssl rand -base64 32)`")
    return key


def template_of(read: Callable[[str], object]) -> AfterValidator:
    """Check a template. If it refers to nothing, `read` checks its value now, and otherwise when it is used."""

    def check(text: str) -> str:
        template = templates.checked(text, "the value")
        references = [each[0] for each in templates.REFERENCE.finditer(template)]
        if not references:
            read(template)
        # The message about a missing variable or file would quote its name.
        if any(map(SIGN_OF_A_SECRET.search, references)):
            raise ValueError("${...} takes the name of a variable or a file, and not the value itself")
        return template

    return AfterValidator(check)


def _some_events(events: tuple[Event, ...]) -> tuple[Event, ...]:
    if not events:
        raise ValueError("name at least one event")
    return events


def _by_labels_alone(match: Match) -> Match:
    if match.headers:
        raise ValueError("a hook matches `labels` only, since a timeout or an operator's stop has no request's headers")
    return match


class Hook(Model):
    """Where [notifications](notifications.md) go. Logs and metrics name a hook by its place in the list, from 1."""

    holds_secrets: ClassVar[bool] = True

    events: Annotated[tuple[Annotated[Event, AnyCase], ...], AfterValidator(_some_events)]
    """What it is told of."""
    url: Annotated[str, template_of(urls.whole)] = Field(repr=False)
    """It gets a POST. It may hold `${VAR}` and `${file:PATH}`."""
    format: Annotated[Literal["json", "slack"], AnyCase] = "json"
    """`slack` is a message for an incoming webhook."""
    secret: Annotated[str, template_of(signing_key)] | None = Field(default=None, repr=False)
    """`whsec_` and base64, to [sign](notifications.md#signatures) with. It may hold `${VAR}` and `${file:PATH}`."""
    match: Annotated[Match, AfterValidator(_by_labels_alone)] = Match()
    """Only `labels`: those of the trajectory, or [of the budget's counter](notifications.md#matching)."""


def checked_list(hooks: tuple[Hook, ...]) -> tuple[Hook, ...]:
    if len(hooks) > MAX_HOOKS:
        raise ValueError(f"list at most {MAX_HOOKS} hooks")
    return hooks


def labels_of_a_counter(budget: Budget, by: Mapping[str, str]) -> dict[str, str]:
    """Return the labels that all who spend from a counter have, given its `by` values."""
    labels = {name: value for name, value in budget.match.labels.items() if not globs.is_glob(value)}
    for dimension, value in by.items():
        source, _, name = dimension.partition(".")
        if source == "label":
            labels[name] = value
    return labels
