"""Where an upstream's credential comes from, and what may be said when it does not come."""

import logging
import re
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple
from urllib.parse import urlsplit

from runbrake.config.auth import Cloud
from runbrake.config.schema import Upstream
from runbrake.relay.upstream.auth.credential import Credential, NoIdentity

GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
AZURE_OPENAI_SCOPE = "https://cognitiveservices.azure.com/.default"
FOUNDRY_SCOPE = "https://ai.azure.com/.default"

_LIBRARIES = {"aws": ("botocore",), "google": ("google.auth", "requests"), "azure": ("azure.identity",)}
_LOGGERS = ("botocore", "google.auth", "google.oauth2", "azure", "msal", "urllib3")
_ERROR_CODES = (
    re.compile(r"\b(AADSTS[0-9]{4,9})\b"),
    re.compile(r"An error occurred \(([A-Za-z]{1,40})\)"),
    re.compile(r"\b(invalid_(?:request|client|grant|scope|target)|unauthorized_client|access_denied)\b"),
)
"""How Entra, STS and OAuth name a refusal."""


class Source(NamedTuple):
    """Upstreams with equal sources share one credential."""

    cloud: Cloud
    audience: str
    """An AWS region, or a token's scope."""

    def is_installed(self) -> bool:
        try:
            return all(map(find_spec, _LIBRARIES[self.cloud]))
        except ImportError:
            return False

    def fetch(self) -> Credential:
        """Go through the cloud's default chain afresh, so that a changed file counts. This blocks."""
        # The libraries' warnings quote what a token service has answered.
        for name in _LOGGERS:
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        module = import_module(f"{__package__}.{self.cloud}")
        credential: Credential = module.fetch(self.audience)
        return credential


def source_for(upstream: Upstream) -> Source | None:
    auth = upstream.auth
    if not auth:
        return None
    if auth.aws:
        return Source("aws", auth.aws.region)
    if auth.azure:
        return Source("azure", auth.azure.scope or _azure_scope(upstream))
    return Source("google", GOOGLE_SCOPE)


def _azure_scope(upstream: Upstream) -> str:
    host = urlsplit(upstream.url).hostname or ""
    # On Azure, only Foundry serves Claude.
    if host.endswith(".ai.azure.com") or upstream.kind == "anthropic":
        return FOUNDRY_SCOPE
    return AZURE_OPENAI_SCOPE


def explain(error: Exception) -> str:
    """Say why a fetch failed. A library's message can quote a key or a token, so only an error code is taken."""
    if isinstance(error, NoIdentity):
        return "the cloud's library found no identity that works"
    message = str(error)
    for pattern in _ERROR_CODES:
        found = pattern.search(message)
        if found:
            return f"the token service answered {found[1]}"
    return f"the cloud's library raised {type(error).__name__}"
