"""Names the APIs that runbrake cannot read, and says what to use instead, for the errors that refuse them."""

import re
from typing import NamedTuple

from runbrake.formats.model_paths import AS_IF_GOOGLES


class Unread(NamedTuple):
    name: str
    instead: str = ""
    """The way round, as a sentence with no full stop."""


# A model answers on each of these routes, and may call tools. The first pattern that fits a path's end names it.
_STEPS = {
    r"/interactions": Unread("Gemini's Interactions API", "Use `generateContent`"),
    r"/v[12]/chat": Unread("Cohere's own API", "Use its Chat Completions API, under /compatibility/v1"),
    r"/api/(chat|generate)": Unread("Ollama's own API", "Use its Chat Completions API, under /v1"),
    r"/completions": Unread("legacy completions", "Use Chat Completions"),
    r"/complete": Unread("legacy completions", "Use Messages"),
    r"rawpredict": Unread(
        "`rawPredict` for a publisher other than Anthropic",
        "Use Vertex's Chat Completions API, under /endpoints/openapi, if it has the model",
    ),
    # Bedrock's check by a guardrail ends in the same word, and no model answers it.
    r"(?<!/guardrail-checks)/invoke[^/:]*": Unread(
        "InvokeModel for anything but Claude's Messages and embeddings",
        "Use Converse, on an upstream of kind `bedrock`",
    ),
    r"/converse[^/:]*": Unread("this form of Converse", "Use Converse, on an upstream of kind `bedrock`"),
    r"generatecontent": Unread("this form of `generateContent`", "Use `generateContent` itself"),
}
_STEP_PATTERNS = [(re.compile(rf"{ending}\Z"), unread) for ending, unread in _STEPS.items()]
NO_PATH = Unread(
    "a request with no path, as google-genai sends for Vertex",
    "Set GOOGLE_CLOUD_PROJECT, and set both GOOGLE_GEMINI_BASE_URL and GOOGLE_VERTEX_BASE_URL to runbrake's URL for an "
    f"upstream on Vertex, followed by {AS_IF_GOOGLES}",
)


def step_at(path: str) -> Unread | None:
    """Name the API at a path that no format reads, if a model answers there. The path is in its normal form."""
    return next((unread for pattern, unread in _STEP_PATTERNS if pattern.search(path)), None)


def websocket_at(path: str) -> Unread:
    if path.endswith("/responses"):
        return Unread("Responses over a WebSocket", "Send each request as a POST to the same path, with `stream: true`")
    if path.endswith("/realtime"):
        return Unread("the Realtime API over a WebSocket", "Use Responses or Chat Completions over HTTP")
    if "bidigenerate" in path:
        return Unread("Gemini's Live API over a WebSocket", "Use `streamGenerateContent` over HTTP")
    return Unread("a WebSocket", "Use HTTP")
