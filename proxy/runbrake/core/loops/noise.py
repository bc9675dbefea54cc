"""Takes out of a result what differs between two that say the same: times, ids, counters and renumbered references.

What is taken out wrongly makes work look like a loop. So an id or a number is noise only where its name, its shape or
its place shows that it comes from the harness.
"""

import re

from runbrake.core.loops import words
from runbrake.core.loops.words import EDGE

_EDGE_LINES = 3
"""So many lines at either end may be a harness's fields."""
_WORDS_BESIDE_A_FIELD = 6
"""Beside fewer words, a line with an id is itself what the tool has to say."""
_REFERENCES_IN_A_PAGE = 3
"""A page numbers many of its parts, where a record has one number of its own."""

_TIMES = re.compile(
    rb"""\d(?=[\d:.x\ mnus])(?:
        \d{3}-\d\d-\d\d[t\ ]\d\d:\d\d(?::\d\d)?(?:[.,]\d{1,9})?
      | \d?:\d\d:\d\d(?:[.,]\d{1,9})?
      | (?<![\w.]\d)[\d.]{0,24}+\ ?(?:[mnu]?s|secs?|(?:milli)?seconds?)\b
      | (?<=\W1)[6-9]\d{8}(?:\d{3}|\.\d{1,9})?\b  # Unix time
      | (?<=0)x[0-9a-f]{6,16}\b                   # an address in memory
    )""",
    re.VERBOSE,
)
_IDS = re.compile(
    rb"""(?<![a-z0-9])(?:
        [0-9a-f]{8}(?:(?:-[0-9a-f]{4}){4}[0-9a-f]{8}|[0-9a-f]{4,56}+(?<!\d{12}))\b
      | (?:req(?:uest)?|trace|span|correlation|call|chunk|exec(?:ution)?|invocation|command|process|shell|snapshot)
        [\ _-]?id\W{1,6}[\w-]{1,64}
      | req[_-][a-z0-9]{1,64}
      | (?:attempts?|retry|retries|p[gp]?id|elapsed|took|duration|latency|uptime|timestamp|time(?=_)|wall[\ _]time)
        (?:_[a-z]{1,8})?\W{1,4}\d[\d.]*
      | line(?<=:\ line)\ \d{1,9}:                # a shell counts its input
      | (?:in\ |out)\[\d{1,9}\]                   # and so do prompts
      | \d{1,9}(?:\]\ ?[$\#>]|[$\#>]\ ?$)
      | \d[\d,]{0,12}\ (?:steps?|turns?|(?:tool\ )?calls?|tokens)\ (?:left|remain|used)  # the agent's own budget
      | (?:steps|turns|calls|tokens?|context|budget)[\ _](?:left|remaining|used|usage)\W{1,4}\d[\d,./%k]{0,24}
    )""",
    re.VERBOSE,
)
_REFERENCES = re.compile(
    rb"""[=:@\[](?:
        (?:(?<=ref[=:])|(?<=[ub]id[=:])|(?<=ref":)|(?<=[ub]id":))\ ?\\?["']?[a-z]{0,2}\d\w{0,12}
      | (?<=\W@)[a-z]\d{1,9}\b
      | (?<=\[)[a-z]?\d{1,9}\](?=\ ?<|\ [a-z])
    )""",
    re.VERBOSE,
)
_FIELD_LINE = re.compile(
    rb"""[\s\[(<\#*-]{0,8}(?P<label>[a-z][a-z\ _-]{0,40}?)(?P<sign>[\ :=\#>]{1,4})(?P<value>[\w.-]{1,64})
        (?:(?:/|\ of\ )\d{1,9})?(?P<closing>[\])]|</[\w-]{1,40}>)?[\s.>*-]{0,8}""",
    re.VERBOSE,
)
_NAME_OF_AN_ID = re.compile(
    rb"(?:\b|_)(?:[a-z]{0,2}id|uuid|ref|seq|nonce|handle|session|process|invocation|call|turn)$"
)
_RANDOM_VALUE = re.compile(rb"(?=[0-9a-f]{6,64}$)(?=.*\d).*[a-f].*|.*\d[a-z]{1,9}\d{1,9}[a-z].*")
_KEYS_BESIDE_AN_EXIT_STATUS = re.compile(
    rb"""(?<!\\)["'](?:\w{0,30}(?:id|seq|sequence|time|_at|_ms|seconds|tokens)|step|turn|counter)["']:\ ?
        (?:["'][\w.:+-]{0,64}["']|[\d.]{1,24})""",
    re.VERBOSE,
)


def removed(text: bytes, tool: str, has_exit_status: bool) -> bytes:
    """Return a result without its noise. Times and references are looked for everywhere, and the rest at the ends."""
    text = _without_field_lines(text, tool, has_exit_status)
    text = _TIMES.sub(b"", text)
    without_references, count = _REFERENCES.subn(b"", text)
    if count >= _REFERENCES_IN_A_PAGE:
        text = without_references
    if has_exit_status and text.startswith(b"{"):
        text = _removed_at_the_ends(_KEYS_BESIDE_AN_EXIT_STATUS, text)
    return _removed_at_the_ends(_IDS, text)


def _removed_at_the_ends(pattern: re.Pattern[bytes], text: bytes) -> bytes:
    if len(text) <= 2 * EDGE:
        return pattern.sub(b"", text)
    return pattern.sub(b"", text[:EDGE]) + text[EDGE:-EDGE] + pattern.sub(b"", text[-EDGE:])


def _without_field_lines(text: bytes, tool: str, has_exit_status: bool) -> bytes:
    """Leave out the first and last lines that hold only an id under a label, whatever the harness calls it."""
    *first, rest = text.rstrip().split(b"\n", _EDGE_LINES)
    pieces = first + rest.rsplit(b"\n", _EDGE_LINES)
    kept = [piece for piece in pieces if not _is_a_field_line(piece, tool)]
    if len(kept) == len(pieces):
        return text
    remainder = b"\n".join(kept)
    if has_exit_status or len(words.split(remainder[:EDGE])) >= _WORDS_BESIDE_A_FIELD:
        return remainder
    return text


def _is_a_field_line(line: bytes, tool: str) -> bool:
    field = _FIELD_LINE.fullmatch(line)
    if not field:
        return False
    label = field["label"]
    # The ticket's id is what `next_ticket` is called for.
    if words.split(label)[0] in words.split(words.normalised(tool)):
        return False
    if _NAME_OF_AN_ID.search(label) or (label == b"step" and field["closing"]):
        return True
    is_set_apart = bool(field["sign"].strip() or field["closing"])
    return is_set_apart and bool(_RANDOM_VALUE.fullmatch(field["value"]))
