"""Classes a request to a model provider by its route: what kind of call it is, and in which format.

A path may hold the name of a deployment or a model, which can be any words, with slashes among them. So a route is
known by how it ends, the routes that cost money are tried first, and no word that may be a name makes a route free.
"""

import re
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from runbrake.formats import model_paths, unread
from runbrake.formats.anthropic.format import ANTHROPIC
from runbrake.formats.anthropic.vertex import CLAUDE_ON_VERTEX
from runbrake.formats.base import Format
from runbrake.formats.bedrock import makers
from runbrake.formats.bedrock.format import CONVERSE
from runbrake.formats.bedrock.invoke import CLAUDE_ON_BEDROCK
from runbrake.formats.chat.format import CHAT
from runbrake.formats.endpoints import Kind
from runbrake.formats.gemini.format import GEMINI
from runbrake.formats.responses.format import RESPONSES

__all__ = ["FORMATS", "Kind", "Route", "by_body", "classify", "format_for"]

FORMATS: tuple[Format, ...] = (CHAT, ANTHROPIC, RESPONSES, GEMINI, CONVERSE, CLAUDE_ON_VERTEX, CLAUDE_ON_BEDROCK)


class Route(Struct, frozen=True):
    kind: Kind
    format: Format
    """The format of the request, and of any error that runbrake answers it with."""
    streams: bool = False
    """The path itself asks for a stream."""


_FREE_METHODS = ("GET", "HEAD", "OPTIONS", "DELETE")

# These are the routes that no format reads.
_EMBEDDINGS = ("/embeddings", ":embedcontent", ":batchembedcontents")
# On Vertex, `predict` also makes images and more. The multimodal embedding model is priced by the image and the second.
_VERTEX_EMBEDDINGS = re.compile(r"/publishers/google/models/(?!multimodal)[^/:]*embedding[^/:]*:predict\Z")
_FREE = re.compile(r"/(moderations|tokenize|detokenize|files|cancel|uploads|conversations)\Z")
_FREE_WITH_AN_ID = re.compile(r"/(uploads/[^/:]+(/parts|/complete)?|conversations/[^/:]+(/items)?)\Z")
_UPLOAD_COMPLETE = re.compile(r"/uploads/[^/:]+/complete\Z")

# A name follows each of these segments.
_BEFORE_A_NAME = r"/(deployments|engines|endpoints|serving-endpoints|tunedmodels|models?)/"
_HAS_A_NAME = re.compile(_BEFORE_A_NAME)
# Some servers take a model's name, slashes and all, as the end of the path.
_MAY_END_IN_A_NAME = re.compile(rf"{_BEFORE_A_NAME}[^/]*\Z|/models?/")
_DEPLOYMENT = re.compile(r"/deployments/[^/]+/")


def classify(upstream_kind: str, method: str, path: str) -> Route:
    """Return a request's route. `path` is decoded and in lower case, with no doubled or trailing slash."""
    route = _route_of(upstream_kind, path)
    if method in _FREE_METHODS:
        return Route(Kind.FREE, route.format)
    return route


def by_body(route: Route, raw_path: str, read_body: Callable[[], bytes]) -> Route:
    """Class further the routes that Bedrock shares among formats. The body of any other request is not read."""
    if route.format is CONVERSE and route.kind is Kind.TOKEN_COUNT and CLAUDE_ON_BEDROCK.counted_in(read_body()):
        return Route(Kind.TOKEN_COUNT, CLAUDE_ON_BEDROCK)
    if route.format is not CLAUDE_ON_BEDROCK or route.kind is not Kind.STEP:
        return route
    model = model_paths.model_in(raw_path).name
    if makers.is_claude(model, read_body()):
        return route
    if not route.streams and makers.is_an_embedding(model, read_body()):
        return replace(route, kind=Kind.EMBEDDING)
    return replace(route, kind=Kind.UNREADABLE_STEP)


def format_for(upstream_kind: str | None, path: str) -> Format:
    """Return the format in which to answer a request, whose path may be spelt in any way."""
    return _route_of(upstream_kind, path.lower().rstrip("/")).format


def _route_of(upstream_kind: str | None, path: str) -> Route:
    # Without this, legacy completions at a deployment called `chat` would pass for Chat Completions.
    path = _DEPLOYMENT.sub("/deployments/NAME/", path, count=1)

    # The path decides before the upstream's kind, since many servers speak several formats.
    for wire in FORMATS:
        for endpoint in wire.endpoints:
            applies = wire.upstream_kind == upstream_kind or not endpoint.own_upstream_only
            if applies and path.endswith(endpoint.ending) and endpoint.after in path:
                return Route(endpoint.kind, wire, endpoint.streams)
    return Route(_kind_of_other(path), _format_of_other(upstream_kind, path))


def _kind_of_other(path: str) -> Kind:
    """Class a path that no format reads."""
    has_a_name = _HAS_A_NAME.search(path)
    # The last step of an upload ends as Anthropic's legacy completions do.
    if _UPLOAD_COMPLETE.search(path) and not has_a_name:
        return Kind.FREE
    if path.endswith(_EMBEDDINGS) or _VERTEX_EMBEDDINGS.search(path):
        return Kind.EMBEDDING
    if unread.step_at(path):
        return Kind.UNREADABLE_STEP
    if path.endswith(":counttokens") or path == "/api/show":
        return Kind.FREE
    if _FREE.search(path) and not _MAY_END_IN_A_NAME.search(path):
        return Kind.FREE
    # After a name, what looks like a conversation and its id may be the name and what is asked of that model.
    if _FREE_WITH_AN_ID.search(path) and not has_a_name:
        return Kind.FREE
    return Kind.UNMETERED


def _format_of_other(upstream_kind: str | None, path: str) -> Format:
    """Return the format whose errors the client of such a path can read."""
    before_any_name = _HAS_A_NAME.split(path, maxsplit=1)[0]
    for wire in FORMATS:
        if wire.resource and wire.resource in before_any_name:
            return wire
    return next((wire for wire in FORMATS if wire.upstream_kind == upstream_kind), CHAT)
