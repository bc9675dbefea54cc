"""Claude as the clouds serve it: their routes, what they check beyond Anthropic's own rules, and their clients."""

import base64
import json
from functools import partial

import anthropic
from aiohttp import web
from anthropic._constants import ANTHROPIC_API_VERSION as SDK_VERSION

from tests.support import bedrock_shapes
from tests.support.rules import Rejected

STYLES = [f"anthropic-{cloud}{how}" for cloud in ("vertex", "bedrock") for how in ("", "-stream")]
LOCATION = "projects/test-project/locations/global"
GEMINI_ON_VERTEX = f"v1beta1/{LOCATION}/publishers/google"
CLAUDE_ROUTES = [
    f"/v1/projects/{{project}}/locations/{{location}}/publishers/anthropic/models/{{model}}:{action}"
    for action in ("rawPredict", "streamRawPredict")
]
INVOKE_STREAM = "/invoke-with-response-stream"
CLAUDE_ROUTES += ["/model/{model}/invoke", f"/model/{{model}}{INVOKE_STREAM}"]
EMBEDDING_TOKENS = 77
COUNTERS = ("/count-tokens:rawPredict",)


def claude_client(style):
    """The SDK's class for a style. Its credentials are given, so that it looks for none."""
    if "vertex" in style:
        account = {"region": "global", "project_id": "test-project", "access_token": "fake-vertex-token"}
        return partial(anthropic.AsyncAnthropicVertex, **account)
    if "bedrock" in style:
        keys = {"aws_access_key": "fake-access-key", "aws_secret_key": "fake-secret-key"}
        return partial(anthropic.AsyncAnthropicBedrock, aws_region="us-east-1", **keys)
    return anthropic.AsyncAnthropic


def format_of(format, body):
    """Bedrock counts the tokens of both its formats on one route."""
    return "anthropic" if format == "bedrock" and "invokeModel" in body.get("input", {}) else format


def embedding(request, body):
    """The response to an embedding through InvokeModel, or None for any other request. Only Titan's body counts."""
    if not request.path.endswith("/invoke") or not body.keys() & {"inputText", "texts", "singleEmbeddingParams"}:
        return None
    reply = {"embeddings": [[0.5]]}
    if "inputText" in body:
        reply = {"embedding": [0.5], "inputTextTokenCount": EMBEDDING_TOKENS}
    return web.json_response(reply, headers={"X-Amzn-Bedrock-Input-Token-Count": str(EMBEDDING_TOKENS)})


def chunk(event):
    return bedrock_shapes.event("chunk", bytes=base64.b64encode(event).decode())


def in_chunks(events):
    """Server-sent events as InvokeModelWithResponseStream sends them."""
    return [chunk(event.partition(b"data: ")[2].strip()) for event in events if b"event: ping" not in event]


def checked(request, body, format):
    """The Messages request in a body. One that is not for a cloud's Claude comes back as it is."""
    if "/publishers/anthropic/" in request.path:
        _check_vertex(request, body)
    if request.path.startswith("/model/") and format == "anthropic":
        return _unwrap_bedrock(request, body)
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


def _unwrap_bedrock(request, body):
    if request.path.endswith("/count-tokens"):
        body = json.loads(base64.b64decode(body["input"]["invokeModel"]["body"]))
    if body.get("anthropic_version") not in ("bedrock-2023-05-31", SDK_VERSION) or "max_tokens" not in body:
        raise Rejected("anthropic_version and max_tokens: Field required")
    if body.keys() & {"model", "stream"}:
        raise Rejected("model and stream: Extra inputs are not permitted")
    return body
