"""Sees that a path has its API's version once, so that one base URL suits every SDK.

Anthropic's and Google's SDKs add the version to the base URL, and the Vercel AI SDK expects to find it there.
"""

import re
from urllib.parse import urlsplit

from runbrake.config import urls
from runbrake.config.schema import Upstream

_VERSIONS = {"anthropic": "/v1", "gemini": "/v1beta"}
_WITHOUT_A_VERSION = {
    "anthropic": re.compile(r"/(messages|models|files|skills)(/|\Z)"),
    "gemini": re.compile(r"/(models|tunedModels)/"),
}
_ROOTS_ON_AZURE = {"openai": "/openai", "anthropic": "/anthropic"}
"""An Azure resource serves each maker's API under a root of its own, which only Azure's own clients add."""


def with_one(upstream: Upstream, path: str) -> str:
    """Return the path to put after the upstream's URL. Only one that lacks the version, or doubles it, changes."""
    path = _with_one_version(upstream, path)
    if path.startswith("/v1/") and urls.is_azure(upstream.url) and not urlsplit(upstream.url).path.strip("/"):
        return _ROOTS_ON_AZURE.get(upstream.kind, "") + path
    return path


def _with_one_version(upstream: Upstream, path: str) -> str:
    version = _VERSIONS.get(upstream.kind)
    if not version:
        return path
    if path.startswith(f"{version}{version}/"):
        path = path.removeprefix(version)
    root = urlsplit(upstream.url).path.rstrip("/")
    if root.endswith(version) and path.startswith(f"{version}/"):
        return path.removeprefix(version)
    # Other providers serve Messages under `/anthropic`. Any other URL with a path may well be complete as it is.
    is_before_the_version = not root or root.endswith("/anthropic")
    if is_before_the_version and _WITHOUT_A_VERSION[upstream.kind].match(path):
        return version + path
    return path
