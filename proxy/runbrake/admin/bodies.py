"""Reads the JSON body of a request that does something. Values are read as a config's are, with its errors."""

import json
from typing import Annotated, TypeVar

from aiohttp import web
from pydantic import AfterValidator, AliasChoices, Field, StrictStr, ValidationError

from runbrake.config.values import Model
from runbrake.core.faults import Cause, Fault
from runbrake.core.types import MAX_NAME, clean, digest, excerpt


def _actor(name: str) -> str:
    if len(name) > MAX_NAME or not name.isprintable():
        raise ValueError(f"expected a name of up to {MAX_NAME} characters on one line")
    return name.strip()


class Signed(Model):
    """What every action takes. runbrake has one token and no accounts, so `actor` is whatever the caller says."""

    note: Annotated[StrictStr, AfterValidator(excerpt)] = Field("", validation_alias=AliasChoices("note", "reason"))
    actor: Annotated[StrictStr, AfterValidator(_actor)] = ""


Body = TypeVar("Body", bound=Signed)


async def read(request: web.Request, kind: type[Body], action: str, currency: str) -> Body:
    """Raise a Fault that names the first mistake, and says what the action takes."""
    try:
        document = json.loads((await request.read()).strip() or b"{}")
    except (ValueError, RecursionError):
        raise Fault(Cause.BAD_REQUEST, "the body is not JSON") from None
    try:
        return kind.model_validate(document, context={"currency": currency})
    except ValidationError as error:
        raise Fault(Cause.BAD_REQUEST, _explain(error, kind, action)) from None


def _explain(error: ValidationError, kind: type[Signed], action: str) -> str:
    keys = ", ".join(f"`{field.alias or name}`" for name, field in kind.model_fields.items())
    usage = f"the body of `{action}` is a JSON object that takes {keys}"
    first = error.errors()[0]
    problem = excerpt(first["msg"].removeprefix("Value error, "))
    if first["type"] == "value_error" and not first["loc"]:
        return problem
    if first["type"] in ("model_type", "extra_forbidden") or not first["loc"]:
        return usage
    where = clean(".".join(map(str, first["loc"])))[:MAX_NAME]
    return f"`{where}`: {problem}; {usage}"


def idempotency_key(request: web.Request) -> str:
    """Return a digest of the request's `Idempotency-Key`, or nothing if it has none."""
    key = request.headers.get("Idempotency-Key", "").strip()
    return digest(key) if key else ""
