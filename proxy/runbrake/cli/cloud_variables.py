"""The variables that point the SDKs for Bedrock and Vertex at the proxy."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from runbrake.config import urls
from runbrake.config.schema import Upstream

BEDROCK = ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "ANTHROPIC_BEDROCK_BASE_URL")
AWS_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
BEDROCK_API_KEY = "AWS_BEARER_TOKEN_BEDROCK"
VERTEX = {"anthropic": "ANTHROPIC_VERTEX_BASE_URL", "gemini": "GOOGLE_VERTEX_BASE_URL"}

_NAME_AN_AWS_IDENTITY = (
    *AWS_KEYS,
    "AWS_PROFILE",
    "AWS_DEFAULT_PROFILE",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_EC2_METADATA_SERVICE_ENDPOINT",
)
_MACHINES_VENDOR = Path("/sys/class/dmi/id/sys_vendor")


def paths_for(upstream: Upstream) -> dict[str, str]:
    """Return the variables of the cloud's SDKs that can use an upstream, each with the path that its URL ends in."""
    if upstream.kind == "bedrock":
        return dict.fromkeys(BEDROCK, "")
    url = urlsplit(upstream.url)
    is_vertex = urls.is_vertex(upstream.url) or (upstream.auth and upstream.auth.google)
    if not is_vertex or upstream.kind not in VERTEX:
        return {}
    needs_version = upstream.kind == "anthropic" and not url.path.strip("/")
    return {VERTEX[upstream.kind]: "/v1" if needs_version else ""}


def may_have_aws_identity(environment: Mapping[str, str]) -> bool:
    """Say whether an AWS SDK might find credentials. Stand-in keys would hide those, from S3's client too."""
    if any(environment.get(variable) for variable in _NAME_AN_AWS_IDENTITY):
        return True
    with suppress(OSError, RuntimeError):
        if Path(environment.get("HOME") or Path.home(), ".aws").exists():
            return True
    if environment.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
        return False
    # An EC2 instance may have a role, of which no variable tells. The older ones call themselves Xen.
    with suppress(OSError):
        return _MACHINES_VENDOR.read_text().strip() in ("Amazon EC2", "Xen")
    return False
