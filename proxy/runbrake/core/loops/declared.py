"""Reads how a call ended from its result's structure: an exit status, an error flag or a status field.

Harnesses write these as JSON, as a Python object's text, in tags and as lines, and they wrap one in another. So the
fields are found by their names, in any such syntax. The language of the text around them does not matter.
"""

import re
from enum import Enum, auto

from runbrake.core.loops.words import EDGE, ends


class Declared(Enum):
    NOTHING = auto()
    EXIT_ZERO = auto()
    EXIT_NONZERO = auto()
    SUCCESS = auto()
    FAILURE = auto()
    NO_ERROR = auto()
    """An error flag is off. Many wrappers say that of every tool that raised no exception, whatever it returned."""

    @property
    def is_an_exit_status(self) -> bool:
        return self in (Declared.EXIT_ZERO, Declared.EXIT_NONZERO)


_EXIT_KEY = re.compile(
    rb"""["'](?<!\\["'])(?:(?:exit|return|ret)[_-]?(?:code|status)|exit|rc)["']:\ ?["']?(-?\d{1,10})""", re.VERBOSE
)
_EXIT_STATUS = re.compile(
    rb"""(?:(?:exit|return)[\ _-]?(?:code|status)|exited(?:\ with)?(?:\ code|\ status)?|[\[(](?:exit|rc)\b
        | (?:^|\n)(?:exit|rc)(?=[:=]))[\\"'\ :=>]{1,12}(-?\d{1,10})\b""",
    re.VERBOSE,
)
_HEADER = re.compile(rb"(?:(?!output|stdout)[a-z ]{1,30}:[^\n]{0,200}\n){0,6}\W{0,4}(?:the )?(?:process |command )?")
"""What may stand before a status that comes ahead of the output: labelled lines, and a subject."""
_KEY_SYNTAX = re.compile(rb"""["']:|=""")
_HTTP_OK = 200
"""Some APIs give HTTP's code under the name of a return code."""

_FIELD = re.compile(
    rb"""(?:^|(?<=[\n{,(<"'\ ]))
        (?P<name>is_?error|ok|success|succeeded|status|outcome|(?:http_?)?status_?code|http_?status|code|err(?:or)?_?code)
        \\{0,8}["']?\ ?[:=>]\ ?\\{0,8}["']?(?P<value>[a-z0-9_\x80-\xff-]{1,24})
      | ^http/[\d.]{1,3}\ (?P<http>\d{3})""",
    re.VERBOSE,
)
_OPENS_AS_A_STRUCTURE = re.compile(rb"\s{0,8}(?:[{\[<]|\w{1,40}[=(])")
_WORKED = re.compile(rb"ok|success(?:ful)?|succeeded|completed?|done|created|accepted|2\d\d")
_DID_NOT_WORK = re.compile(rb"(?:err|fail|fatal|fehler|invalid|denied|forbidden|unauthori|unavailable).*|[45]\d\d")


def by_result(text: bytes, failed: bool, denies_error: bool) -> Declared:
    """Read a result together with its format's own error flag. A field inside it wins over a flag that is off."""
    status = _exit_status(text)
    if status:
        return Declared.EXIT_NONZERO
    if failed:
        return Declared.FAILURE
    if status == 0:
        return Declared.EXIT_ZERO
    declared = _by_fields(text)
    if declared is Declared.NOTHING and denies_error:
        return Declared.NO_ERROR
    return declared


def _exit_status(text: bytes) -> int | None:
    found = _find_exit_status(text)
    if not found or int(found[1]) == _HTTP_OK:
        return None
    return int(found[1])


def _find_exit_status(text: bytes) -> re.Match[bytes] | None:
    """The output may tell of other programs' statuses. The harness's own is a key, or stands before or after it."""
    if text.startswith(b"{"):
        key = _EXIT_KEY.search(text)
        if key:
            return key
    mentions = list(_EXIT_STATUS.finditer(ends(text, EDGE)))
    if not mentions:
        return None
    if _HEADER.fullmatch(text[: mentions[0].start()]):
        return mentions[0]
    keys = [mention for mention in mentions if _KEY_SYNTAX.search(mention[0])]
    if keys and _OPENS_AS_A_STRUCTURE.match(text):
        return keys[0]
    return mentions[-1]


def _by_fields(text: bytes) -> Declared:
    """Go by the outermost fields, since those further in belong to the data. Among equals, a failure wins."""
    edges = ends(text, EDGE)
    is_a_structure = bool(_OPENS_AS_A_STRUCTURE.match(text))
    by_depth: dict[int, list[tuple[bytes, Declared]]] = {}
    fallback = Declared.NOTHING
    for field in _FIELD.finditer(edges):
        starts_a_line = field.start() == 0 or edges[field.start() - 1] == ord("\n")
        if not (is_a_structure or starts_a_line):
            continue
        name = field["name"] or b"status"
        meaning = _meaning(name, field["value"] or field["http"])
        if meaning is Declared.NO_ERROR:
            fallback = meaning
        elif meaning is not Declared.NOTHING:
            by_depth.setdefault(_depth(edges, field.start()), []).append((name, meaning))
    if not by_depth:
        return fallback

    outermost = by_depth[min(by_depth)]
    # One name that comes several times belongs to the items of a list, which the call has fetched.
    if len(dict(outermost)) < len(outermost):
        return Declared.SUCCESS
    if Declared.FAILURE in dict(outermost).values():
        return Declared.FAILURE
    return Declared.SUCCESS


def _meaning(name: bytes, value: bytes) -> Declared:
    if name in (b"iserror", b"is_error"):
        return {b"true": Declared.FAILURE, b"false": Declared.NO_ERROR}.get(value, Declared.NOTHING)
    if name in (b"ok", b"success", b"succeeded"):
        return {b"true": Declared.SUCCESS, b"false": Declared.FAILURE}.get(value, Declared.NOTHING)
    if name.startswith(b"err"):
        if value in (b"0", b"null", b"none"):
            return Declared.NO_ERROR
        return Declared.FAILURE
    if _WORKED.fullmatch(value):
        return Declared.SUCCESS
    if _DID_NOT_WORK.fullmatch(value):
        return Declared.FAILURE
    return Declared.NOTHING


def _depth(edges: bytes, at: int) -> int:
    """Count the brackets around a place. The middle of a long text is missing, so its tail is counted from the end."""
    if len(edges) > 2 * EDGE and at > EDGE:
        return -_opened(edges[at:])
    return _opened(edges[:at])


def _opened(text: bytes) -> int:
    return text.count(b"{") + text.count(b"[") - text.count(b"}") - text.count(b"]")
