"""Finds the ways of logging in to an upstream that are valid, but will fail or expose a credential."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from runbrake.config.auth import aws_region_in
from runbrake.config.schema import Upstream

_LOOPBACK = ("127.0.0.1", "::1", "localhost")


def warnings(upstream: Upstream) -> Iterator[tuple[str, str]]:
    """Yield each warning with the upstream's key that it is about."""
    if upstream.kind == "bedrock" and not upstream.logs_in:
        text = (
            "the agent's own AWS signature cannot hold, since it covers the proxy's host and path. "
            "Set `auth: {aws: {region: REGION}}`, or put a Bedrock API key in `headers`"
        )
        yield "kind", text
    if not upstream.auth:
        return
    url = urlsplit(upstream.url)
    if url.scheme == "http" and url.hostname not in _LOOPBACK:
        yield "url", "the sidecar's cloud credential would cross the network unencrypted; use https://"
    aws = upstream.auth.aws
    region = aws_region_in(upstream.url)
    if aws and region and region != aws.region:
        yield "auth", f"the URL is in {region}, where a signature for {aws.region} is rejected"
