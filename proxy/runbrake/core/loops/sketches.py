"""What `loops.no_progress` keeps of a call and of its result: enough to compare them, and none of their text.

Sketches are stored. After a change here, older ones compare as different, which errs towards letting an agent run.
"""

import re
from collections.abc import Iterable
from hashlib import blake2b
from zlib import crc32

from msgspec import Struct

from runbrake.core.types import Call

_MOST = 32_768
"""Characters read of a text. A longer one is known by its two ends and its length."""
_WORDED = 4096
"""Bytes of a text that are split into words."""
_EDGE = 400
"""Ids and counters are looked for this near to either end, where tools put them. Times are looked for everywhere."""
_HEADLINE = 160
"""A failure says so this near to either end. Further in, the same words are usually content."""
_LEAD = 6
"""Bytes before a failure word that must be in the arguments too, for it to be their echo."""
_PAGE = 1000
_SAMPLE = 16
_CONTENT = 12
"""Different words that make a result more than an acknowledgement."""

# Every pattern is applied to lower case, and takes linear time: repeats are bounded, or end a match.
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
      | (?:req(?:uest)?|trace|correlation)[\ _-]?id\W{1,4}[\w-]{1,64}
      | req[_-][a-z0-9]{1,64}
      | (?:attempts?|retry|retries|pid|elapsed|took|duration|latency|uptime|timestamp|time(?=_))
        (?:_[a-z]{1,8})?\W{1,4}\d[\d.]*
      | line(?<=:\ line)\ \d{1,9}:                # a shell counts its input
      | (?:in\ |out)\[\d{1,9}\]                   # and so do prompts
      | \d{1,9}(?:\]\ ?[$\#>]|[$\#>]\ ?$)
    )""",
    re.VERBOSE,
)
_FAILURE = re.compile(
    rb"error\b|exception\b|traceback|fatal|failed|failure|invalid|denied|refused|forbidden|unauthori|unavailable"
    rb"|cannot|can't|could not|unable to|timeout|timed out|too many req|exceeded|usage:|command not found"
    rb"|unexpected|unrecogni|unsupported|not (?:allowed|permitted)|rate limited|bad (?:gateway|request)|went wrong"
)
_NO_FAILURE = re.compile(
    rb"""\b(?:0|no|without)\ (?:error|fail)[a-z]*
      | (?:error|exception|failed|failure)["']?\ ?[:=]\ ?(?:null|none|false|0|""|''|\[\]|\{\})
      | [,(]\ ?\d{1,9}\ (?:error|fail)[a-z]* | failed(?:["']:\ ?\d|=\d|:\ \d\d?\b)  # a tally in a report
      | (?:timeout|usage)["']?\ ?[:=]\ ?[\d{]""",
    re.VERBOSE,
)
_NOTHING = re.compile(
    rb"no(?:t[ _]found(?<!command not found)|t exist|thing (?:was )?found| such "
    rb"| (?:[a-z]{1,20} ){0,2}(?:results?|match|found))"
)
_ZERO = re.compile(rb"0(?<![\w.,]0) (?:results|matches|hits|rows\))")
_DONE = (
    b"ok|success|successful|successfully|done|created|updated|edited|applied|deleted|added|saved|sent|accepted|queued"
    b"|recorded|written"
)
_DONE_WORDS = frozenset(_DONE.split(b"|"))
_SUCCESS = re.compile(rb"(?<!not )\b(?:%b)\b(?!\W{1,4}false)" % _DONE)
_NO_COMPLAINTS = re.compile(rb"(?:error|warning|failure)s\W{1,4}\[\]")
_KEY = re.compile(rb'"[\w-]{1,64}": ?')
_ESCAPE = re.compile(rb"\\[nrt]")
_SPACED = bytes(byte if byte > 127 or chr(byte).isalnum() else ord(" ") for byte in range(256))
_FILLER = frozenset((b"0", b"null", b"true", b"false", b"ok", b"success"))


class CallSketch(Struct, frozen=True, array_like=True):
    same: int = 0
    """A digest of the tool and its arguments, whatever their case and spacing."""
    words: tuple[int, ...] = ()
    """A sample of the arguments' words, hashed, without numbers. Similar arguments have similar samples."""


class ResultSketch(Struct, frozen=True, omit_defaults=True):
    gist: int = 0
    """A digest of the text without its times, ids and counters."""
    failed: bool = False
    """The typed flag, as given."""
    error: bool = False
    """It failed, by the flag or by its words."""
    empty: bool = False
    """It says that nothing was found. No output at all is how many commands succeed, so that does not count."""
    wording: tuple[int, ...] = ()
    """Of an error or an emptiness, a sample of the words that do not come from the call."""
    page: bool = False
    """It is so long that it may be a page of a log, which only mentions errors."""
    content: bool = False
    """It is more than an acknowledgement, so different calls would be expected to get different ones."""
    shows_call: bool = False
    """It shows lines that the call supplied, as an editor does."""

    @property
    def dead_end(self) -> bool:
        return self.error or self.empty


def of_call(call: Call) -> CallSketch:
    arguments = _read(call.arguments)
    unspaced = _ESCAPE.sub(b"", arguments).translate(None, b" \t\r\n")
    return CallSketch(_digest(call.tool.encode() + b"\0" + unspaced), _sample(_words(arguments[:_WORDED])))


def of_result(call: Call, text: str, failed: bool) -> ResultSketch:
    body, arguments = _without_noise(_read(text)), _read(call.arguments[:_WORDED])
    headline = body if len(body) <= 2 * _HEADLINE else body[:_HEADLINE] + b"\n" + body[-_HEADLINE:]
    gist = _digest(body)
    error = failed or _reports_failure(headline, arguments)
    empty = bool(_NOTHING.search(headline) or _ZERO.search(headline))
    if error or empty:
        own = _words(body[-_WORDED:]) - _words(arguments) if failed or len(body) <= _WORDED else ()
        return ResultSketch(gist, failed, error, empty, _sample(own), page=len(body) > _PAGE and not failed)
    if _is_empty_list(body, arguments):
        return ResultSketch(gist, empty=True, wording=_sample([b"empty"]))
    content = len(_words(headline)) >= _CONTENT and _DONE_WORDS.isdisjoint(headline.translate(_SPACED).split())
    return ResultSketch(gist, content=content, shows_call=_shows(body, arguments))


def alike(one: CallSketch, other: CallSketch) -> bool:
    """Whether two calls share half of their words, or share some and differ in one."""
    if one_apart(one, other) and not set(one.words).isdisjoint(other.words):
        return True
    return _overlap(one.words, other.words) >= 1 / 2


def one_apart(one: CallSketch, other: CallSketch) -> bool:
    """Whether two calls differ in no more than their numbers and one word, as the items of a batch do."""
    return len(one.words) < _SAMPLE and len(set(one.words).symmetric_difference(other.words)) <= 2


def same_dead_end(one: ResultSketch, other: ResultSketch) -> bool:
    if not (one.dead_end and other.dead_end):
        return False
    if one.gist == other.gist:
        return True
    return bool(one.wording and other.wording) and _overlap(one.wording, other.wording) >= 2 / 3


def _overlap(one: tuple[int, ...], other: tuple[int, ...]) -> float:
    """Estimates the share of words in common: the smallest hashes of both texts are a fair sample of their union."""
    if one == other:
        return 1
    sample = sorted({*one, *other})[:_SAMPLE]
    return len(set(sample).intersection(one, other)) / len(sample)


def _sample(words: Iterable[bytes]) -> tuple[int, ...]:
    hashes = {crc32(word) & 0xFFFF for word in words if word.isalpha() or not word.isascii()}
    return tuple(sorted(hashes)[:_SAMPLE])


def _read(text: str) -> bytes:
    if len(text) > _MOST:
        text = f"{text[: _MOST // 2]} {len(text)} {text[-_MOST // 2 :]}"
    return text.encode("utf-8", "surrogatepass").lower()


def _digest(text: bytes) -> int:
    return int.from_bytes(blake2b(text, digest_size=6).digest())


def _words(text: bytes) -> set[bytes]:
    """JSON's keys are left out, since they are the same whatever is said."""
    return set(_ESCAPE.sub(b" ", _KEY.sub(b" ", text)).translate(_SPACED).split())


def _without_noise(text: bytes) -> bytes:
    text = _TIMES.sub(b"", text)
    if len(text) <= 2 * _EDGE:
        return _IDS.sub(b"", text)
    return _IDS.sub(b"", text[:_EDGE]) + text[_EDGE:-_EDGE] + _IDS.sub(b"", text[-_EDGE:])


def _reports_failure(headline: bytes, arguments: bytes) -> bool:
    """Failure words count unless they follow word of success, or only echo the call."""
    if not _FAILURE.search(headline):
        return False
    headline = _NO_FAILURE.sub(b"", headline)
    for word in _FAILURE.finditer(headline):
        if word.start() < _LEAD or headline[word.start() - _LEAD : word.end()] not in arguments:
            return not _SUCCESS.search(headline[: word.start()].partition(b"\n")[0])
    return False


def _is_empty_list(body: bytes, arguments: bytes) -> bool:
    """Bare, or in an envelope that says nothing else."""
    if len(body) > _EDGE or b"[]" not in body:
        return False
    return b"[]" in _NO_COMPLAINTS.sub(b"", body) and _words(body) - _FILLER <= _words(arguments)


def _shows(body: bytes, arguments: bytes) -> bool:
    inner = arguments.replace(b"\\n", b"\n").split(b"\n", 9)[1:-1]
    lines = [line for line in map(bytes.strip, inner) if len(line) >= 8 and b"\\" not in line]
    return bool(lines) and 2 * sum(line in body for line in lines) > len(lines)
