"""What an upstream's config says of who sells its models. It is a small key for the cache of listed prices."""

from typing import NamedTuple

from runbrake.config.schema import Upstream


class Endpoint(NamedTuple):
    url: str
    kind: str
    cloud: str
    """The cloud that it is known to be in, if any. A price list has the same names for the clouds as `auth`."""


def endpoint_of(upstream: Upstream) -> Endpoint:
    return Endpoint(upstream.url, upstream.kind, upstream.cloud or "")
