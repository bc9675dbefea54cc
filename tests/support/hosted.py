"""Claude as the clouds serve it: their routes, what they check beyond Anthropic's own rules, and their clients."""

from functools import partial

import anthropic
from anthropic._constants import ANTHROPIC_API_VERSION as SDK_VERSION

from tests.support.rules import Rejected

VERTEX_STYLES = ["anthropic-vertex", "anthropic-vertex-stream"]
LOCATION = "projects/test-project/locations/global"
GEMINI_ON_VERTEX = f"v1beta1/{LOCATION}/publishers/google"
CLAUDE_ROUTES = [
    f"/v1/projects/{{project}}/locations/{{location}}/publishers/anthropic/models/{{model}}:{action}"
    for action in ("rawPredict", "streamRawPredict")
]
COUNTERS = ("/count-tokens:rawPredict",)


def claude_client(style):
    """The SDK's class for a style. Its credentials are given, so that it looks for none."""
    if "vertex" in style:
        account = {"region": "global", "project_id": "test-project", "access_token": "fake-vertex-token"}
        return partial(anthropic.AsyncAnthropicVertex, **account)
    return anthropic.AsyncAnthropic


def checked(request, body):
    """The Messages request in a body. One that is not for a cloud's Claude comes back as it is."""
    if "/publishers/anthropic/" in request.path:
        _check_vertex(request, body)
    return body


def _check_vertex(request, body):
    if body.get("anthropic_version") not in ("vertex-2023-10-16", SDK_VERSION):
        raise Rejected("anthropic_version: Field required")
    if request.path.endswith(COUNTERS):
        if "model" not in body or body.keys() & {"max_tokens", "stream", "metadata"}:
            raise Rejected("count-tokens takes a model, and nothing that is about the reply")
    elif "model" in body:
        raise Rejected("model: Extra inputs are not permitted")
    elif request.path.endswith(":streamRawPredict") != bool(body.get("stream")):
        raise Rejected("streamRawPredict and `stream` go together")
