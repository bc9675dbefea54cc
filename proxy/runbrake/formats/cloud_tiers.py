"""Reads what chooses among a model's prices on the clouds, where that is in no body."""

import re
from collections.abc import Mapping

_BEDROCK_HEADERS = {
    "service_tier": "x-amzn-bedrock-service-tier",
    "latency": "x-amzn-bedrock-performanceconfig-latency",
}
_VERTEX_REGION = re.compile(r"/projects/[^/]+/locations/(?!global/)")


def in_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Read the tier that an InvokeModel request asks for, or that its response says has served it."""
    return {key: headers[name] for key, name in _BEDROCK_HEADERS.items() if name in headers}


def in_url(url: str) -> dict[str, str]:
    if _VERTEX_REGION.search(url):
        return {"location": "regional"}
    return {}
