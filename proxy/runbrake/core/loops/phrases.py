"""Reads a result by its English words. They count only where its structure does not say how the call ended."""

import re

from runbrake.core.loops import words
from runbrake.core.loops.words import EDGE

_HEADLINE = 160
"""A failure says so this near to either end. Further in, the same words are usually content."""
_ECHO_LEAD = 6
"""A failure word only echoes the arguments if so many bytes before it are in the arguments too."""

# These match what is said beside the outcome: a warning, or advice for a case that has not come.
_REMARK = re.compile(
    rb"""<([a-z_-]{0,20}(?:reminder|warning|note|notice|hint))>.{0,1000}?</\1>
      | (?:warn(?:ing)?s?|note|notice|hint|tip|reminder)\\?["']:\ ?\[?\\?["'][^"]{0,400}
      | (?:\b(?:warn|note|notice|hint|tip|reminder|remember)|warning)[:\]](?:[^\n\\]|\\[^n]){0,400}
      | \b(?:if|in\ case)\ [a-z\ ]{0,40}(?:error|fail)[^\n.]{0,200}""",
    re.VERBOSE | re.DOTALL,
)
_SIGNS_OF_A_REMARK = (b"warn", b"note", b"notice", b"hint", b"tip", b"remind", b"remember", b"if ", b"in case")
"""A text with none of these has no remark, which is much quicker to see."""

# These match words of failure, and those of their uses that report none.
_FAILURE = re.compile(
    rb"error\b|exception\b|traceback|fatal|failed|failure|invalid|denied|refused|forbidden|unauthori|unavailable"
    rb"|cannot|can't|could not|unable to|timeout|timed out|too many req|exceeded|usage:|command not found"
    rb"|unexpected|unrecogni|unsupported|not (?:allowed|permitted)|rate limited|bad (?:gateway|request)|went wrong"
    rb'|errors": ?\[\s{0,20}[{"]'
)
_NO_FAILURE = re.compile(
    rb"""\b(?:0|no|without)\ (?:error|fail)[a-z]*
      | (?:error|exception|failed|failure)\\{0,8}["']?\ ?[:=]\ ?(?:\(?(?:null|none|empty)|false|0|""|''|\[\]|\{\})
      | [,(:]\ ?\d{1,9}\ (?:error|fail)[a-z]* | failed(?:["']:\ ?\d|=\d|:\ \d\d?\b)  # a count in a report
      | (?:timeout|usage)["']?\ ?[:=]\ ?[\d{]""",
    re.VERBOSE,
)
_ERROR_LABEL = re.compile(rb"""(?:^|["'])\W{0,4}(?:\w{0,30}(?:error|exception)|traceback|fatal|failed)\b""")

# These match a search that found nothing.
_MISSING = re.compile(rb"no(?:t[ _]found(?<!command not found)|t exist| such )")
_NO_RESULTS = re.compile(
    rb"no(?:thing (?:was )?found| (?:[a-z]{1,20} ){0,2}(?:results?|match|found))"
    rb"|0(?<![\w.,]0) (?:results|matches|hits|rows\))"
)
_NO_OUTPUT = re.compile(rb"(?:no|any|empty) output")

# These match an acknowledgement.
_DONE = (
    b"ok|success|successful|successfully|done|created|updated|edited|applied|deleted|added|saved|sent|accepted|queued"
    b"|recorded|written|press|pressed|scrolled"
)
_DONE_WORDS = frozenset(_DONE.split(b"|"))
_SUCCESS = re.compile(rb"(?<!not )\b(?:%b|ran|clicked|typed|navigated)\b(?!\W{1,4}false)" % _DONE)
_NO_COMPLAINTS = re.compile(rb"(?:error|warning|failure)s\W{1,4}\[\]")
_FILLER = frozenset((b"0", b"null", b"true", b"false", b"ok", b"success"))
"""An envelope around an empty list may hold these words, and still say nothing."""

# These match what a harness says of a command that has itself printed nothing.
_NAME_OR_PATH = re.compile(rb"""\b\w{1,40}(?:\\{0,8}["']:|[=(])|/[\w./-]{1,200}""")
_ENVELOPE_WORDS = frozenset(
    b"background code command completed count current cwd directory empty error exit exited failed false finished "
    b"group in interpreter is metadata no none null original output pids process python rc result return returncode "
    b"root shell signal status stderr stdout text the time token true wall was with working".split()
)


def printed(body: bytes) -> set[bytes]:
    """Return the plain words that a command has printed near either end of its result, without the harness's."""
    if body.startswith(b"{"):
        # What follows an object is a remark on it.
        body = body[: body.rfind(b"}") + 1] or body
    text = _NAME_OR_PATH.sub(b" ", _without_remarks(words.ends(body, EDGE)))
    return set(filter(words.is_plain, words.split(text))) - _ENVELOPE_WORDS


def headline(body: bytes) -> bytes:
    """Return the part of a result in which it would say how the call ended."""
    return words.ends(_without_remarks(words.ends(body, 2 * EDGE)), _HEADLINE)


def _without_remarks(text: bytes) -> bytes:
    if not any(map(text.__contains__, _SIGNS_OF_A_REMARK)):
        return text
    return _REMARK.sub(b"", text)


def reports_failure(headline: bytes, arguments: bytes) -> bool:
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


def is_labelled_an_error(headline: bytes) -> bool:
    """Tell whether a result, or a text inside it, opens by calling itself an error."""
    return bool(_ERROR_LABEL.search(_NO_FAILURE.sub(b"", headline)))


def reports_no_output(body: bytes) -> bool:
    return len(body) <= EDGE and (not body.strip() or bool(_NO_OUTPUT.search(body)))


def reports_a_missing_thing(headline: bytes) -> bool:
    return bool(_MISSING.search(headline))


def reports_no_results(headline: bytes) -> bool:
    return bool(_NO_RESULTS.search(headline))


def complains(line: bytes) -> bool:
    """Tell whether a line has any word that could make a result an error or an empty answer."""
    line = words.ends(line, _HEADLINE)
    return any(pattern.search(line) for pattern in (_FAILURE, _MISSING, _NO_RESULTS))


def is_an_empty_list(body: bytes, arguments: bytes) -> bool:
    """Tell whether a result is an empty list, either bare or in an envelope that says nothing else."""
    if len(body) > EDGE or b"[]" not in body:
        return False
    # An empty list of errors is good news, and no empty answer.
    if b"[]" not in _NO_COMPLAINTS.sub(b"", body):
        return False
    return (words.of_values(body) - _FILLER).issubset(words.of_values(arguments))


def acknowledges(headline: bytes) -> bool:
    return not _DONE_WORDS.isdisjoint(words.split(headline))
