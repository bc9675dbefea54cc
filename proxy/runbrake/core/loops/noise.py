"""Takes out of a result what differs between two that say the same: times, ids, counters and renumbered references.

What is taken out wrongly makes work look like a loop. So an id or a number is noise only where its name, its shape or
its place shows that it comes from the harness.
"""

import re
from collections.abc import Callable
from itertools import pairwise

from runbrake.core.loops import phrases, words
from runbrake.core.loops.words import EDGE

_EDGE_LINES = 3
"""So many lines at either end may be a harness's fields."""
_MAX_FIELD_LINE = 100
_MAX_SPACES_IN_A_FIELD = 6
_WORDS_BESIDE_A_FIELD = 6
"""Beside fewer words, a line with an id is itself what the tool has to say."""
_OPENINGS_OF_AN_OUTPUT = (b"output:", b"stdout:", b"<output>", b"<stdout>", b": |")
_REFERENCES_IN_A_PAGE = 3
"""A page numbers many of its parts, where a record has one number of its own."""

_TIMES = re.compile(
    rb"""\d(?=[\d:.x\ mnus])(?:
        \d{3}-\d\d-\d\d[t\ ]\d\d[:-]\d\d(?:[:-]\d\d)?(?:[.,-]\d{1,9})?
      | \d?:\d\d:\d\d(?:[.,]\d{1,9})?
      | (?<![\w.]\d)(?:\d?m(?=\d)\d)?[\d.]{0,24}+\ ?(?:[mnu]?s|secs?|(?:milli)?seconds?)\b
      | (?<=\W1)[6-9]\d{8}(?:\d{3}|\.\d{1,9})?\b  # Unix time
      | (?<=0)x[0-9a-f]{6,16}\b                   # an address in memory
    )""",
    re.VERBOSE,
)
_IDS = re.compile(
    rb"""(?=[a-z0-9])(?<![a-z0-9])(?:
        [0-9a-f]{8}(?:(?:-[0-9a-f]{4}){4}[0-9a-f]{8}|[0-9a-f]{4,56}+(?<!\d{12}))\b
      | (?:req(?:uest)?|trace|span|correlation|call|chunk|exec(?:ution)?|invocation|command|process|shell|snapshot|run
          | result|response)
        (?:[\ _-]?id\W{1,6}[\w-]{1,64}|\W{1,4}(?=[a-f]{0,9}\d)[0-9a-f]{6,64}\b)
      | req[_-][a-z0-9]{1,64}
      | (?:attempts?|retry|retries|p[gp]?id|timestamp|ts|ms|seq|time(?=_)|tokens
          | (?:elapsed|took|duration|latency|uptime|(?:wall|cpu|exec|execution|response)[\ _]?(?:time|ms))(?:ms)?
          | (?:call|execution|invocation|turn)[\ _]?(?:index|count|number|(?=\ \#))
        )(?:_[a-z]{1,8})?\W{1,4}\d[\d.]*
      | (?<=[\[(])(?:call|turn)\ \d{1,9}
      | line(?<=:\ line)\ \d{1,9}:                # a shell counts its input
      | (?:in\ |out)\[\d{1,9}\]                   # and so do prompts
      | \d{1,9}(?:\]\ ?[$\#>]|[$\#>]\ ?$)
        # The rest is the agent's own budget.
      | \d[\d,./k\ ]{0,24}(?<=\ )(?:steps?|turns?|(?:tool\ )?calls?|tokens)\ (?:left|remain|used)(?:\ \(\d{1,3}%)?
      | (?:(?:steps|turns|calls|tokens?|context|budget)[\ _](?:left|remaining|used|usage)
          | (?:remaining|current|session)[\ _](?:budget|cost|steps|turns)
        )\W{1,4}\d[\d,./%k;\ ]{0,32}
    )""",
    re.VERBOSE,
)
_SIGNS_OF_A_PAGE = (b"link", b"button", b"textbox", b"<a", b"<input", b"ref=")
_REFERENCES = re.compile(
    rb"""[=:@\[_(](?:
        (?:(?<=ref[=:_])|(?<=[ub]id[=:])|(?<=[\ \[]id=)|(?<=ref":)|(?<=[ub]id":)|(?<=nodeid":)|(?<=\()node)
        \ ?\\?["']?[a-z]{0,2}\d\w{0,12}
      | (?<=\W@)[a-z]\d{1,9}\b
      | (?<=\[)[a-z]?\d{1,9}(?:-\d{1,9})?\](?=:?\ ?<|\ [a-z"'])
    )""",
    re.VERBOSE,
)
_FIELD_LINE = re.compile(
    rb"""[\s\[(<\#*-]{0,8}(?P<label>[a-z\x80-\xff][a-z\x80-\xff\ _-]{0,40}?)(?P<sign>[\ :=\#>]{1,4}|\xef\xbc\x9a\ ?)
        (?P<value>[\w.-]{1,64}+)(?:(?:/|\ of\ )\d{1,9})?(?P<closing>[\])]|</[\w-]{1,40}>)?[\s.>*-]{0,8}""",
    re.VERBOSE,
)
_NAME_OF_AN_ID = re.compile(
    rb"(?:\b|_)(?:[a-z]{0,2}id|uuid|ref|seq|nonce|handle|session|process|invocation|call|turn|run|execution|response)$"
)
_RANDOM_VALUE = re.compile(rb"(?=[0-9a-f]{6,64}$)(?=.*\d).*[a-f].*|.*\d[a-z]{1,9}\d{1,9}[a-z].*")
_KEY_OF_AN_OUTPUT = re.compile(rb"""["'](?:output|stdout|result|data|content|text)["']:""")
_KEYS_BESIDE_AN_OUTPUT = re.compile(
    rb"""["'](?<!\\["'])(?:\w{0,30}(?:id|seq|sequence|time|_at|_ms|seconds|tokens)|step|turn|counter|request)["']:\ ?
        (?:["'][\w.:+-]{0,64}["']|[\d.]{1,24})
      | "_?meta":\ ?\{[^{}]{0,300}\}""",
    re.VERBOSE,
)


def removed(text: bytes, tool: str, has_exit_status: bool) -> bytes:
    """Return a result without its noise. Times and references are looked for everywhere, and the rest at the ends."""
    text = _without_field_lines(text, tool, has_exit_status)
    if text.startswith(b"{") and (has_exit_status or _wraps_an_output(text)):
        text = _removed_at_the_ends(_KEYS_BESIDE_AN_OUTPUT, _unless_nested, text)
    text = _TIMES.sub(b"", text)
    if any(map(text.__contains__, _SIGNS_OF_A_PAGE)):
        without_references, count = _REFERENCES.subn(b"", text)
        if count >= _REFERENCES_IN_A_PAGE:
            text = without_references
    return _removed_at_the_ends(_IDS, b"", text)


def _wraps_an_output(text: bytes) -> bool:
    edges = words.ends(text, EDGE)
    return bool(_KEY_OF_AN_OUTPUT.search(edges)) and len(words.of_values(edges)) > _WORDS_BESIDE_A_FIELD


def _unless_nested(key: re.Match[bytes]) -> bytes:
    """Replace a wrapper's key with nothing. One in an inner object belongs to the data, and stays."""
    before = key.string[1 : key.start()]
    if before.rfind(b"{") > before.rfind(b"}"):
        return key[0]
    return b""


def _removed_at_the_ends(
    pattern: re.Pattern[bytes], replacement: bytes | Callable[[re.Match[bytes]], bytes], text: bytes
) -> bytes:
    if len(text) <= 2 * EDGE:
        return pattern.sub(replacement, text)
    return pattern.sub(replacement, text[:EDGE]) + text[EDGE:-EDGE] + pattern.sub(replacement, text[-EDGE:])


def _without_field_lines(text: bytes, tool: str, has_exit_status: bool) -> bytes:
    """Leave out the first and last lines that hold only an id under a label, whatever the harness calls it."""
    *first, rest = text.rstrip().split(b"\n", _EDGE_LINES)
    pieces = first + rest.rsplit(b"\n", _EDGE_LINES)
    kept = [
        piece
        for before, piece in pairwise([b"", *pieces])
        if not _is_a_field_line(piece, tool) or before.endswith(_OPENINGS_OF_AN_OUTPUT)
    ]
    if len(kept) == len(pieces):
        return text
    remainder = b"\n".join(kept)
    if has_exit_status:
        says_more = bool(phrases.printed(remainder))
    else:
        says_more = len(words.split(remainder[:EDGE])) >= _WORDS_BESIDE_A_FIELD
    if says_more:
        return remainder
    return text


def _is_a_field_line(line: bytes, tool: str) -> bool:
    if len(line) > _MAX_FIELD_LINE or line.count(b" ") > _MAX_SPACES_IN_A_FIELD:
        return False
    field = _FIELD_LINE.fullmatch(line)
    if not field:
        return False
    label = field["label"]
    # The ticket's id is what `next_ticket` is called for.
    if label.partition(b" ")[0].partition(b"_")[0].decode(errors="replace") in words.of_a_name(tool):
        return False
    if _NAME_OF_AN_ID.search(label) or (label == b"step" and field["closing"]):
        return True
    is_set_apart = bool(field["sign"].strip() or field["closing"])
    return is_set_apart and bool(_RANDOM_VALUE.fullmatch(field["value"]))
