"""The cloud identity with which the sidecar logs in to an upstream."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, model_validator

from runbrake.config.values import Model

Cloud = Literal["aws", "google", "azure"]
CLOUDS: tuple[Cloud, ...] = ("aws", "google", "azure")
_REGION = r"[a-z]{2,4}(?:-[a-z]+)+-[0-9]{1,2}"
_REGION_IN_A_HOST = re.compile(rf"\.({_REGION})\.(?:vpce\.)?(?:amazonaws\.com|api\.aws)")


def _region(text: str) -> str:
    if not re.fullmatch(_REGION, text):
        raise ValueError("expected an AWS region, such as us-east-1")
    return text


def _scope(text: str) -> str:
    if not re.fullmatch(r"[!-~]+/\.default", text):
        raise ValueError("expected a scope that ends in /.default, such as https://ai.azure.com/.default")
    return text


def aws_region_in(url: str) -> str | None:
    """Return the region that a URL's host names, if that is one of AWS's own."""
    found = _REGION_IN_A_HOST.search(urlsplit(url).hostname or "")
    return found[1] if found else None


class AwsAuth(Model):
    region: Annotated[str, AfterValidator(_region)]
    """The region that requests are signed for."""


class GoogleAuth(Model):
    """There is nothing to set."""


class AzureAuth(Model):
    scope: Annotated[str, AfterValidator(_scope)] | None = None
    """The token's scope. By default [that of the resource](clouds.md#aks-and-azure)."""


class Auth(Model):
    """Name one cloud."""

    aws: AwsAuth | None = None
    """Signs each request with SigV4."""
    google: GoogleAuth | None = None
    """Sends an access token of the Application Default Credentials."""
    azure: AzureAuth | None = None
    """Sends an Entra token."""

    @model_validator(mode="after")
    def _names_one_cloud(self) -> Self:
        if len(self._named()) != 1:
            raise ValueError("name one cloud: `aws: {region: REGION}`, `google: {}` or `azure: {}`")
        return self

    @property
    def cloud(self) -> Cloud:
        return self._named()[0]

    def _named(self) -> list[Cloud]:
        return [cloud for cloud in CLOUDS if getattr(self, cloud) is not None]
