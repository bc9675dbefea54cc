"""The models of a whole config: upstreams, prices, trajectories and policies."""

import hashlib
import re
from collections.abc import Mapping
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from runbrake.config import templates
from runbrake.config.policy import Budget, Policy
from runbrake.config.values import AnyCase, Count, Duration, Model, Money, Name, Title, read_number

_ROUTE = re.compile(r"(?:(GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|\*)\s+)?(/[^\s#]*)", re.IGNORECASE)
MODEL_KINDS = ("openai", "anthropic", "gemini")
_ONLY_FOR = {
    "tools": ("http",),
    "refusal_status": ("http",),
    "unmetered": MODEL_KINDS,
    "models": MODEL_KINDS,
    "output_cap": ("openai",),
}


def _route(text: str) -> str:
    """A route's normal form is `METHOD /glob` in lower case, with `*` for any method."""
    found = _ROUTE.fullmatch(text.strip())
    if not found or "?" in text:
        raise ValueError(f"{text!r} is not a route: write a method and a path with no query, such as 'POST /v1/quote'")
    path = re.sub(r"\{[^/{}]+\}", "*", found[2])
    return f"{found[1] or '*'} {path.rstrip('/') or '/'}".lower()


def _url(text: str) -> str:
    # No message here quotes the text, which may hold a password.
    try:
        parts = urlsplit(text.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"[^!-~]", text.strip()):
        raise ValueError("expected an http:// or https:// URL, in ASCII and without spaces")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("the URL must not hold a user, a password, a query or a fragment")
    return parts.geturl()


def _not_reserved(name: str) -> str:
    if name == "t":
        raise ValueError("the name 't' is taken by the path prefix /t/ID/")
    return name


def _currency(text: object) -> str:
    if not isinstance(text, str) or not re.fullmatch(r"[A-Za-z]{3}", text.strip()):
        raise ValueError("expected a three-letter code, such as USD or GBP")
    return text.strip().upper()


def _version(number: int) -> int:
    if number != 1:
        raise ValueError(f"this release reads version 1, not {number}")
    return number


HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")]
Route = Annotated[str, AfterValidator(_route)]


def route_fits(route: str, method: str, path: str) -> bool:
    """`path` is decoded and in lower case, with no doubled or trailing slash."""
    verb, pattern = route.split(" ")
    return verb in ("*", method.lower()) and fnmatchcase(path, pattern)


class Upstream(Model):
    kind: Annotated[Literal["openai", "anthropic", "gemini", "mcp", "http"], AnyCase]
    url: Annotated[str, AfterValidator(_url)]
    headers: dict[HeaderName, Annotated[str, AfterValidator(templates.checked)]] = Field(
        default_factory=dict, repr=False
    )
    ca_file: str | None = None
    unmetered: tuple[Route, ...] = ()
    models: dict[str, str] = Field(default_factory=dict)
    output_cap: Annotated[Literal["max_completion_tokens", "max_tokens"], AnyCase] = "max_completion_tokens"
    tools: dict[str, Route] = Field(default_factory=dict)
    refusal_status: Annotated[Count, Field(ge=200, le=599)] = 402

    @field_validator(*_ONLY_FOR)
    @classmethod
    def _suits_the_kind(cls, value: object, info: ValidationInfo) -> object:
        kinds = _ONLY_FOR[info.field_name or ""]
        if info.data.get("kind", kinds[0]) not in kinds:
            raise ValueError(f"only an upstream of kind {' or '.join(kinds)} takes this key")
        return value

    @field_validator("refusal_status")
    @classmethod
    def _carries_a_body(cls, status: int) -> int:
        if status in (204, 205, 304):
            raise ValueError(f"a {status} reply has no body, so it cannot carry the observation")
        return status


class Price(Model):
    """Per million tokens, and per thousand searches."""

    input: Money
    output: Money
    cache_read: Money | None = None
    cache_write: Money | None = None
    cache_write_1h: Money | None = None
    web_search: Money | None = None
    max_output: Annotated[Count, Field(ge=1)] | None = None


class Trajectories(Model):
    header: HeaderName = "X-Trajectory-Id"
    missing: Annotated[Literal["infer", "reject"], AnyCase] = "infer"
    idle: Duration = 15 * 60
    keep: Duration = 7 * 86400
    lease: Annotated[Duration, Field(ge=1)] = 30
    wait: Duration = 30
    excerpts: bool = True
    transcripts: bool = False


class Ledger(Model):
    keep: Duration = 400 * 86400


_PUBLIC_PROVIDERS = {
    "openai": Upstream(kind="openai", url="https://api.openai.com"),
    "anthropic": Upstream(kind="anthropic", url="https://api.anthropic.com"),
    "gemini": Upstream(kind="gemini", url="https://generativelanguage.googleapis.com"),
}


class Config(Model):
    version: Annotated[Count, AfterValidator(_version)] = 1
    currency: Annotated[str, BeforeValidator(_currency)] = "USD"
    usd_rate: Annotated[Decimal, BeforeValidator(read_number), Field(gt=0, le=10**6)] | None = None
    upstreams: dict[Annotated[Name, AfterValidator(_not_reserved)], Upstream] = _PUBLIC_PROVIDERS
    prices: dict[str, Price] = Field(default_factory=dict)
    unknown_model_price: Price | None = None
    trajectories: Trajectories = Trajectories()
    ledger: Ledger = Ledger()
    budgets: dict[Title, Budget] = Field(default_factory=dict)
    policies: tuple[Policy, ...]

    @field_validator("usd_rate")
    @classmethod
    def _converts_something(cls, rate: Decimal | None, info: ValidationInfo) -> Decimal | None:
        if rate not in (None, 1) and info.data.get("currency") == "USD":
            raise ValueError("the currency is USD, so there is nothing to convert; set `currency`")
        return rate

    @cached_property
    def revision(self) -> str:
        """The same for configs that mean the same. A key that is written out in `headers` is no part of it."""
        return hashlib.sha256(repr(self).encode()).hexdigest()[:12]

    @property
    def dollar(self) -> Decimal | None:
        """One USD in the config's currency, if that is known."""
        return Decimal(1) if self.currency == "USD" else self.usd_rate

    def policy_named(self, name: str | None) -> Policy | None:
        return next((policy for policy in self.policies if policy.name == name), None)

    def policy_for(self, labels: Mapping[str, str], headers: Mapping[str, str]) -> Policy | None:
        return next((policy for policy in self.policies if policy.match.fits(labels, headers)), None)
