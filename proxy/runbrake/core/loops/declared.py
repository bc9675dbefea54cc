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
    EXIT_ONE = auto()
    """Some programs answer "no" with this status, and keep the higher ones for trouble."""
    EXIT_NONZERO = auto()
    EXIT_NEGATIVE = auto()
    """The command was killed, or has not ended."""
    SUCCESS = auto()
    FAILURE = auto()
    NO_ERROR = auto()
    """An error flag is off. Many wrappers say that of every tool that raised no exception, whatever it returned."""

    @property
    def is_an_exit_status(self) -> bool:
        return self.has_exited or self is Declared.EXIT_NEGATIVE

    @property
    def has_exited(self) -> bool:
        return self in (Declared.EXIT_ZERO, Declared.EXIT_ONE, Declared.EXIT_NONZERO)


_EXIT_KEY = re.compile(
    rb"""["'](?<!\\["'])(?:(?:exit|return|ret)[_-]?(?:code|status)|exit|rc)["']:\ ?["']?(-?\d{1,10})""", re.VERBOSE
)
_KEY_BESIDE_STDOUT = re.compile(rb'"(?<!\\")(?:code|status)": ?(-?\d{1,10})')
# Each branch begins with a letter, which lets the search skip most of the text.
_EXIT_STATUS = re.compile(
    rb"""(?:exit(?:[\ _-]?(?:code|status) | ed(?:\ with)?(?:\ code|\ status)?
                | (?<=[\[(]exit)\b | (?:(?<![^\n]exit)|(?<=[|,]\ exit))(?=[:=]))
          | return[\ _-]?(?:code|status)
          | rc(?:(?<=[\[(]rc)\b | (?:(?<![^\n]rc)|(?<=[|,]\ rc))(?=[:=]))
        )(?!\ =)[\\"'`*\ :=>]{1,12}(-?\d{1,10})\b""",
    re.VERBOSE,
)
_HEADER = re.compile(rb"(?:(?!output|stdout)[a-z ]{1,30}:[^\n]{0,200}\n){0,6}\W{0,4}(?:the )?(?:process |command )?")
"""What may stand before a status that comes ahead of the output: labelled lines, and a subject."""
_KEY_SYNTAX = re.compile(rb"""["']:|=""")
_HTTP_OK = 200
"""Some APIs give HTTP's code under the name of a return code."""

_FIELD = re.compile(
    rb"""(?<![^\n{\[,(<"'\ ])
        (?P<name>is_?error|ok|(?:is_?)?success|succeeded|status|outcome|(?:http_?)?status[_\ ]?code|http_?status|code
            | err(?:or)?_?code|error(?=\\{0,8}["']:\ ?(?:null|none|false)))
        \\{0,8}["']?[:=>]\ ?\\{0,8}["']?(?P<value>[a-z0-9_\x80-\xff-]{1,24})
      | ^http(?:/[\d.]{1,3})?\ (?P<http>\d{3})""",
    re.VERBOSE,
)
_FLAGS = frozenset((b"ok", b"success", b"issuccess", b"is_success", b"succeeded"))
_ERROR_FLAGS = frozenset((b"iserror", b"is_error", b"error"))
_OPENS_AS_A_STRUCTURE = re.compile(rb"\s{0,8}(?:[{\[<]|\w{1,40}[=(])")
_WORKED = re.compile(
    "ok|success(?:ful)?|succeeded|completed?|done|passed|created|updated|accepted|true|0|2\\d\\d|成功".encode()
)
_DID_NOT_WORK = re.compile(
    "(?:err|fail|fatal|fehler|invalid|denied|rejected|forbidden|unauthori|unavailable|失败|失敗|错误).*"
    "|ko|false|[45]\\d\\d|-\\d+".encode()
)

# These tell a record that has been fetched from a report on the call.
_KEY = re.compile(rb"""["'](?P<name>\w{1,40}+)\\{0,8}["']: ?\\{0,8}["']?(?P<value>[\w-]{0,64})""")
_NAME_OF_A_REASON = re.compile(rb"err|message|msg|reason|detail|desc|out|text|result|body")


def by_result(text: bytes, arguments: bytes, failed: bool, denies_error: bool) -> Declared:
    """Read a result together with its format's own error flag. A field inside it wins over a flag that is off."""
    status = _exit_status(text)
    if status == 1:
        return Declared.EXIT_ONE
    if status and status < 0:
        return Declared.EXIT_NEGATIVE
    if status:
        return Declared.EXIT_NONZERO
    if failed:
        return Declared.FAILURE
    if status == 0:
        return Declared.EXIT_ZERO
    declared = _by_fields(text, arguments)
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
        if not key and b'"stdout"' in text:
            key = _KEY_BESIDE_STDOUT.search(text)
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


def _by_fields(text: bytes, arguments: bytes) -> Declared:
    """Go by the outermost fields, since those further in belong to the data. Among equals, a failure wins."""
    edges = ends(text, EDGE)
    is_a_structure = bool(_OPENS_AS_A_STRUCTURE.match(text))
    by_depth: dict[int, list[tuple[bytes, Declared]]] = {}
    fallback = Declared.NOTHING
    for field in _FIELD.finditer(edges):
        starts_a_line = edges[: field.start()].rpartition(b"\n")[2] in (b"", b"[", b"(", b"<")
        if not (is_a_structure or starts_a_line):
            continue
        name = field["name"] or b"status"
        meaning = _meaning(name, field["value"] or field["http"])
        if meaning is Declared.NO_ERROR:
            fallback = meaning
        elif meaning is not Declared.NOTHING:
            depth = 0
            if is_a_structure:
                depth = _depth(edges, field.start())
            by_depth.setdefault(depth, []).append((name, meaning))
    if not by_depth:
        return fallback

    outermost = by_depth[min(by_depth)]
    meanings = dict(outermost)
    # One name that comes several times belongs to the items of a list, which the call has fetched.
    if len(meanings) < len(outermost):
        return Declared.SUCCESS
    # A flag speaks of the call, where a status beside it may be that of what the call asked about.
    flags = [meaning for name, meaning in outermost if name in _FLAGS | _ERROR_FLAGS]
    if Declared.FAILURE not in (flags or meanings.values()):
        return Declared.SUCCESS
    if not flags and is_a_structure and _is_a_record(edges, arguments):
        return Declared.SUCCESS
    return Declared.FAILURE


def _is_a_record(edges: bytes, arguments: bytes) -> bool:
    """Tell whether a status of failure is that of a thing, such as a job, which the call has fetched or changed.

    A call's own failure leads with its status or gives a reason. A record leads with something else, such as its id.
    """
    keys = [key for key in _KEY.finditer(edges) if key["value"]]
    if not keys or _FIELD.match(edges, keys[0].start("name")):
        return False
    if any(key["name"] == b"status" and key["value"] == b"error" for key in keys):
        return False
    asked_for = {key["value"] for key in _KEY.finditer(arguments)}
    if keys[0]["name"].endswith((b"id", b"name")) and keys[0]["value"] in asked_for:
        return True
    return not any(_NAME_OF_A_REASON.search(key["name"]) for key in _KEY.finditer(edges))


def _meaning(name: bytes, value: bytes) -> Declared:
    if name in _ERROR_FLAGS:
        if value == b"true":
            return Declared.FAILURE
        return Declared.NO_ERROR
    if name.startswith(b"err"):
        if value in (b"0", b"null", b"none"):
            return Declared.NO_ERROR
        return Declared.FAILURE
    if name in _FLAGS:
        return {b"true": Declared.SUCCESS, b"false": Declared.FAILURE}.get(value, Declared.NOTHING)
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
