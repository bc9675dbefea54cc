"""What `loops.no_progress` keeps of a call and of its result: enough to compare them, and none of their text.

Sketches are stored. After a change here, older ones compare as different, which errs towards letting an agent run.
"""

import re
from collections.abc import Iterable
from hashlib import blake2b
from zlib import crc32

from msgspec import Struct

from runbrake.core.types import Call

_MAX_CHARACTERS = 32_768
"""A longer text is known by its two ends and its length."""
_MAX_WORDED_BYTES = 4096
"""No more of a text is split into words."""
_EDGE = 400
"""Ids and counters are looked for this near to either end, where tools put them. Times are looked for everywhere."""
_HEADLINE = 160
"""A failure says so this near to either end. Further in, the same words are usually content."""
_ECHO_LEAD = 6
"""A failure word only echoes the arguments if so many bytes before it are in the arguments too."""
_PAGE_BYTES = 1000
"""A longer result may be a page of a log."""
_SAMPLE_SIZE = 16
"""How many hashed words are kept of a text."""
_CONTENT_WORDS = 12
"""So many different words make a result more than an acknowledgement."""

# Every pattern is applied to lower case, and takes linear time: repeats are bounded, or end a match.

# These two match noise: what differs between two results that say the same.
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

# These match words of failure, and those of their uses that report none.
_FAILURE = re.compile(
    rb"error\b|exception\b|traceback|fatal|failed|failure|invalid|denied|refused|forbidden|unauthori|unavailable"
    rb"|cannot|can't|could not|unable to|timeout|timed out|too many req|exceeded|usage:|command not found"
    rb"|unexpected|unrecogni|unsupported|not (?:allowed|permitted)|rate limited|bad (?:gateway|request)|went wrong"
)
_NO_FAILURE = re.compile(
    rb"""\b(?:0|no|without)\ (?:error|fail)[a-z]*
      | (?:error|exception|failed|failure)["']?\ ?[:=]\ ?(?:null|none|false|0|""|''|\[\]|\{\})
      | [,(]\ ?\d{1,9}\ (?:error|fail)[a-z]* | failed(?:["']:\ ?\d|=\d|:\ \d\d?\b)  # a count in a report
      | (?:timeout|usage)["']?\ ?[:=]\ ?[\d{]""",
    re.VERBOSE,
)

# These match a search that found nothing.
_NOTHING_FOUND = re.compile(
    rb"no(?:t[ _]found(?<!command not found)|t exist|thing (?:was )?found| such "
    rb"| (?:[a-z]{1,20} ){0,2}(?:results?|match|found))"
)
_ZERO_RESULTS = re.compile(rb"0(?<![\w.,]0) (?:results|matches|hits|rows\))")

# These match an acknowledgement.
_DONE = (
    b"ok|success|successful|successfully|done|created|updated|edited|applied|deleted|added|saved|sent|accepted|queued"
    b"|recorded|written"
)
_DONE_WORDS = frozenset(_DONE.split(b"|"))
_SUCCESS = re.compile(rb"(?<!not )\b(?:%b)\b(?!\W{1,4}false)" % _DONE)
_NO_COMPLAINTS = re.compile(rb"(?:error|warning|failure)s\W{1,4}\[\]")

# These serve to split a text into words.
_JSON_KEY = re.compile(rb'"[\w-]{1,64}": ?')
_ESCAPED_SPACE = re.compile(rb"\\[nrt]")
_PUNCTUATION_AS_SPACES = bytes(byte if byte > 127 or chr(byte).isalnum() else ord(" ") for byte in range(256))
_FILLER = frozenset((b"0", b"null", b"true", b"false", b"ok", b"success"))
"""An envelope around an empty list may hold these words, and still say nothing."""


class CallSketch(Struct, frozen=True, array_like=True):
    """What is kept of a call."""

    same: int = 0
    """A digest of the tool and its arguments, whatever their case and spacing."""
    words: tuple[int, ...] = ()
    """A sample of the arguments' words, hashed, without numbers. Similar arguments have similar samples."""


class ResultSketch(Struct, frozen=True, omit_defaults=True):
    """What is kept of a result."""

    gist: int = 0
    """A digest of the text without its times, ids and counters."""
    failed: bool = False
    """The format's own error flag was set."""
    error: bool = False
    """It failed, by the flag or by its words."""
    empty: bool = False
    """It says that nothing was found. No output at all is how many commands succeed, so that does not count."""
    wording: tuple[int, ...] = ()
    """An error or an empty answer has here a sample of its words, without those that come from the call."""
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
    arguments = _normalised(call.arguments)
    unspaced = _ESCAPED_SPACE.sub(b"", arguments).translate(None, b" \t\r\n")
    same = _digest(call.tool.encode() + b"\0" + unspaced)
    return CallSketch(same, _sample(_words(arguments[:_MAX_WORDED_BYTES])))


def of_result(call: Call, text: str, failed: bool) -> ResultSketch:
    """Sketch a call's result. `failed` is the format's own error flag."""
    body = _without_noise(_normalised(text))
    arguments = _normalised(call.arguments[:_MAX_WORDED_BYTES])
    gist = _digest(body)
    headline = body
    if len(body) > 2 * _HEADLINE:
        headline = body[:_HEADLINE] + b"\n" + body[-_HEADLINE:]

    error = failed or _reports_failure(headline, arguments)
    empty = bool(_NOTHING_FOUND.search(headline) or _ZERO_RESULTS.search(headline))
    if error or empty:
        # A long text that only seems to be an error gets no wording, so it matches nothing but its own gist.
        own_words: set[bytes] = set()
        if failed or len(body) <= _MAX_WORDED_BYTES:
            own_words = _words(body[-_MAX_WORDED_BYTES:]) - _words(arguments)
        is_page = len(body) > _PAGE_BYTES and not failed
        return ResultSketch(gist, failed, error, empty, _sample(own_words), page=is_page)
    if _is_empty_list(body, arguments):
        return ResultSketch(gist, empty=True, wording=_sample([b"empty"]))
    return ResultSketch(gist, content=_has_content(headline), shows_call=_shows_lines_of_the_call(body, arguments))


def alike(one: CallSketch, other: CallSketch) -> bool:
    """Tell whether two calls share half of their words, or share some and differ in one."""
    if one_apart(one, other) and not set(one.words).isdisjoint(other.words):
        return True
    return _overlap(one.words, other.words) >= 1 / 2


def one_apart(one: CallSketch, other: CallSketch) -> bool:
    """Tell whether two calls differ in no more than their numbers and one word, as the items of a batch do."""
    return len(one.words) < _SAMPLE_SIZE and len(set(one.words).symmetric_difference(other.words)) <= 2


def same_dead_end(one: ResultSketch, other: ResultSketch) -> bool:
    """Tell whether two results are the same error or empty answer, in mostly the same words."""
    if not (one.dead_end and other.dead_end):
        return False
    if one.gist == other.gist:
        return True
    return bool(one.wording and other.wording) and _overlap(one.wording, other.wording) >= 2 / 3


def _overlap(one: tuple[int, ...], other: tuple[int, ...]) -> float:
    """Estimate the share of words in common. The smallest hashes of both texts are a fair sample of their union."""
    if one == other:
        return 1
    sample = sorted({*one, *other})[:_SAMPLE_SIZE]
    return len(set(sample).intersection(one, other)) / len(sample)


def _sample(words: Iterable[bytes]) -> tuple[int, ...]:
    """Return the smallest hashes of the words, as MinHash does. An ASCII word with a digit in it is left out."""
    hashes = {crc32(word) & 0xFFFF for word in words if word.isalpha() or not word.isascii()}
    return tuple(sorted(hashes)[:_SAMPLE_SIZE])


def _normalised(text: str) -> bytes:
    if len(text) > _MAX_CHARACTERS:
        half = _MAX_CHARACTERS // 2
        text = f"{text[:half]} {len(text)} {text[-half:]}"
    return text.encode("utf-8", "surrogatepass").lower()


def _digest(text: bytes) -> int:
    return int.from_bytes(blake2b(text, digest_size=6).digest())


def _words(text: bytes) -> set[bytes]:
    """Split a text into words. JSON's keys are left out, since they are the same whatever is said."""
    text = _JSON_KEY.sub(b" ", text)
    text = _ESCAPED_SPACE.sub(b" ", text)
    return set(text.translate(_PUNCTUATION_AS_SPACES).split())


def _without_noise(text: bytes) -> bytes:
    text = _TIMES.sub(b"", text)
    if len(text) <= 2 * _EDGE:
        return _IDS.sub(b"", text)
    return _IDS.sub(b"", text[:_EDGE]) + text[_EDGE:-_EDGE] + _IDS.sub(b"", text[-_EDGE:])


def _reports_failure(headline: bytes, arguments: bytes) -> bool:
    """Look for a word of failure. It counts unless it only echoes the call, or the first line reported success."""
    if not _FAILURE.search(headline):
        return False
    headline = _NO_FAILURE.sub(b"", headline)
    for word in _FAILURE.finditer(headline):
        start, end = word.span()
        is_an_echo = start >= _ECHO_LEAD and headline[start - _ECHO_LEAD : end] in arguments
        if not is_an_echo:
            opening = headline[:start].partition(b"\n")[0]
            return not _SUCCESS.search(opening)
    return False


def _is_empty_list(body: bytes, arguments: bytes) -> bool:
    """Tell whether a result is an empty list, either bare or in an envelope that says nothing else."""
    if len(body) > _EDGE or b"[]" not in body:
        return False
    # An empty list of errors is good news, and no empty answer.
    if b"[]" not in _NO_COMPLAINTS.sub(b"", body):
        return False
    return (_words(body) - _FILLER).issubset(_words(arguments))


def _has_content(headline: bytes) -> bool:
    if len(_words(headline)) < _CONTENT_WORDS:
        return False
    return _DONE_WORDS.isdisjoint(headline.translate(_PUNCTUATION_AS_SPACES).split())


def _shows_lines_of_the_call(body: bytes, arguments: bytes) -> bool:
    """Tell whether the result has most of the first few lines of a text in the arguments."""
    # The first and the last piece have JSON around them, and a line with an escape would be spelt otherwise.
    pieces = arguments.replace(b"\\n", b"\n").split(b"\n", 9)
    lines = [piece.strip() for piece in pieces[1:-1]]
    telling = [line for line in lines if len(line) >= 8 and b"\\" not in line]
    shown = [line for line in telling if line in body]
    return len(shown) > len(telling) / 2
