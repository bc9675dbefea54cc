"""Checks the URLs in a config. No message quotes one, since it may hold a password."""

import re
from functools import lru_cache
from urllib.parse import urlsplit

_AZURE_HOSTS = (".openai.azure.com", ".services.ai.azure.com", ".cognitiveservices.azure.com", ".openai.azure.us")


def whole(text: str) -> str:
    """Check a URL that is requested as it stands."""
    text = text.strip()
    try:
        parts = urlsplit(text)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"[^!-~]", text):
        raise ValueError("expected an http:// or https:// URL, in ASCII and without spaces")
    return text


def base(text: str) -> str:
    """Check a URL to which a path is added."""
    parts = urlsplit(whole(text))
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("the URL must not hold a user, a password, a query or a fragment")
    return parts.geturl()


@lru_cache(maxsize=256)
def is_vertex(url: str) -> bool:
    return "aiplatform" in (urlsplit(url).hostname or "")


@lru_cache(maxsize=256)
def is_azure(url: str) -> bool:
    """Say whether a URL is that of an Azure OpenAI or Foundry resource."""
    return (urlsplit(url).hostname or "").endswith(_AZURE_HOSTS)


def names_a_location(url: str) -> bool:
    """Say whether a URL ends in a Google project and a location, as all Vertex's paths to a model begin."""
    return re.search(r"/projects/[^/]+/locations/[^/]+/?\Z", url) is not None
