"""Classes a request to a model provider by its route: what kind of call it is, and in which format."""

import re
from enum import Enum, auto
from typing import NamedTuple

from runbrake.formats.anthropic.format import ANTHROPIC
from runbrake.formats.base import Format
from runbrake.formats.chat.format import CHAT
from runbrake.formats.gemini.format import GEMINI
from runbrake.formats.responses.format import RESPONSES


class Kind(Enum):
    STEP = auto()
    COMPACTION = auto()
    EMBEDDING = auto()
    TOKEN_COUNT = auto()
    FREE = auto()
    UNREADABLE_STEP = auto()
    """A model answers, and may call tools, in a form that runbrake cannot read."""
    UNMETERED = auto()
    """Any other request that may cost money."""


class Route(NamedTuple):
    kind: Kind
    format: Format
    """The format of the request, and of any error that runbrake answers it with."""
    streams: bool = False
    """The path itself asks for a stream."""


_FREE = re.compile(
    r".*/(moderations|tokenize|detokenize|files|cancel|uploads(/.*)?|conversations(/.*)?)|.*:counttokens|/api/show"
)
_UNREADABLE_STEPS = re.compile(
    r".*/(responses|completions|complete|interactions|api/chat|api/generate)"
    r"|.*(generatecontent|rawpredict|/invoke[^/]*|/converse[^/]*)"
)
_BY_PATH = [
    (re.compile(r".*/chat/completions/?"), CHAT),
    (re.compile(r".*/v1/messages(/.*)?"), ANTHROPIC),
    (re.compile(r".*/responses(/.*)?"), RESPONSES),
    (re.compile(r".*:(stream)?generatecontent"), GEMINI),
]
_STEP_PATHS = {CHAT: "/chat/completions", ANTHROPIC: "/messages", RESPONSES: "/responses", GEMINI: "generatecontent"}


def format_for(upstream_kind: str | None, path: str) -> Format:
    """The path decides before the upstream's kind, since many servers speak several formats."""
    by_kind = {"anthropic": ANTHROPIC, "gemini": GEMINI}.get(upstream_kind or "", CHAT)
    return next((wire for pattern, wire in _BY_PATH if pattern.fullmatch(path.lower())), by_kind)


def classify(upstream_kind: str, method: str, path: str) -> Route:
    """`path` is decoded and in lower case, with no doubled or trailing slash."""
    wire = format_for(upstream_kind, path)
    if method in ("GET", "HEAD", "OPTIONS", "DELETE") or _FREE.fullmatch(path):
        return Route(Kind.FREE, wire)
    if path.endswith(_STEP_PATHS[wire]):
        return Route(Kind.STEP, wire, streams=path.endswith(":streamgeneratecontent"))
    if path.endswith("/responses/compact"):
        return Route(Kind.COMPACTION, wire)
    if path.endswith(("/messages/count_tokens", "/responses/input_tokens")):
        return Route(Kind.TOKEN_COUNT, wire)
    if path.endswith(("/embeddings", ":embedcontent", ":batchembedcontents")):
        return Route(Kind.EMBEDDING, wire)
    return Route(Kind.UNREADABLE_STEP if _UNREADABLE_STEPS.fullmatch(path) else Kind.UNMETERED, wire)
