"""What `loops.no_progress` keeps of a call and of its result: enough to compare them, and none of their text.

Sketches are stored, so add only fields with a default. After a change in how they are made, older ones compare as
different, which errs towards letting an agent run.
"""

import re
from collections.abc import Iterable
from hashlib import blake2b
from zlib import crc32

from msgspec import Struct
from msgspec.structs import replace

from runbrake.core.loops import declared, noise, phrases, waits, words
from runbrake.core.loops.declared import Declared
from runbrake.core.loops.words import EDGE, MAX_WORDED_BYTES
from runbrake.core.types import Call

_PAGE_BYTES = 1000
"""A longer result may be a page of a log."""
SAMPLE_SIZE = 16
"""How many hashed words are kept of a text."""
_CONTENT_WORDS = 12
"""So many different words make a result more than an acknowledgement."""
_OUTPUT_WORDS = 64
"""The same for a command's output, which may have the harness's and the shell's words around it."""
_FIRST_LINES = 2
_LAST_LINES = 4
"""A harness's header and footer are looked for in so many lines."""
_SPACES_IN_A_SENTENCE = 4
_MAX_FIGURE_DIGITS = 9
_SEARCH_COMMAND = re.compile(rb'":"(?:find|grep|rg|locate|which|whereis)\b')
_ASKING_COMMAND = re.compile(rb'(?:[":,]"|[|;&] ?)(?:git )?(?:[ep]?grep|rg|which|diff|cmp|test) [^|;&]{0,400}$')
_GESTURE = re.compile(rb"scroll|press_?key|key_?press|send_?keys|hotkey")
_GESTURE_AS_AN_ACTION = re.compile(rb'"action":"(?:scroll|key|press)')
_NOTE_TOOL = re.compile(r"plan|todo|think|note|scratch|reflect|progress", re.IGNORECASE)
_COUNTED_TRY = re.compile(rb"\b(?:(?:re)?try|attempt|round|iteration|pass|take|again) #?\d|\d[a-z]{2} (?:try|attempt)")

_PLACE_OR_MEASURE = re.compile(
    rb"""\b(?:line|row|record|item|index|case|test|field|stage)[\ _\#]{1,2}\d{1,9}
      | \b[a-z]{1,20}+\d{1,2}\b | \.[a-z]{1,4}:\d{1,9} | \ \d{1,9}\.\d{1,9}\b(?!\.\d)""",
    re.VERBOSE,
)
_COUNT_OF_PASSES = re.compile(rb"\d{1,9}(?= pass)")
_NUMBER_IN_PROSE = re.compile(rb'(?:(?<=[a-z]) |[#(]|(?<=:"))\d{1,9}(?:st|nd|rd|th)?')


class CallSketch(Struct, frozen=True, array_like=True, omit_defaults=True):
    """What is kept of a call."""

    same: int = 0
    """A digest of the tool and its arguments, whatever their case and spacing."""
    words: tuple[int, ...] = ()
    """A sample of the arguments' words, hashed, without numbers. Similar arguments have similar samples."""
    wait: float = 0
    """The seconds that it asks the tool to wait."""
    note: int = 0
    """If it keeps the model's own plan or counts its tries, this is a digest of it without the numbers in its prose."""
    gesture: bool = False
    """It is a key press or a scroll, which has an effect each time, whatever its answer."""


class ResultSketch(Struct, frozen=True, omit_defaults=True):
    """What is kept of a result."""

    gist: int = 0
    """A digest of the text without its noise."""
    failed: bool = False
    """The format's own error flag was set."""
    error: bool = False
    """It failed, by its structure or else by its words."""
    empty: bool = False
    """It says that nothing was found. No output at all is how many commands succeed, so only a search's counts."""
    wording: tuple[int, ...] = ()
    """An error or an empty answer has here a sample of its own words: those that do not come from the call."""
    message: int = 0
    """A digest of all of those words, and of the places and measures that it names."""
    echoes: tuple[int, ...] = ()
    """Its other words, hashed, unless they are many. They are the part of the call that it objects to."""
    figures: int = 0
    """The sum of its own numbers, such as a count of failed tests."""
    lines: tuple[int, ...] = ()
    """Where it is read by its words, these are hashes of its first and last sentences, among which is any footer."""
    grounds: tuple[int, ...] = ()
    """Those of `lines` that make it an error, an empty answer or content, if no other line does."""
    page: bool = False
    """It is so long that it may be a page of a log, which only mentions errors."""
    content: bool = False
    """It is more than an acknowledgement, so different calls would be expected to get different ones."""
    weak: bool = False
    """Healthy work may well get it for several different calls, as it does a silent miss or a shell's remark."""
    shows_call: bool = False
    """It shows lines that the call supplied, as an editor does."""
    waited: float = 0
    """The seconds for which it shows that the tool has waited."""

    @property
    def dead_end(self) -> bool:
        return self.error or self.empty


def of_call(call: Call) -> CallSketch:
    arguments = words.normalised(call.arguments)
    unspaced = words.ESCAPED_SPACE.sub(b"", arguments).translate(None, b" \t\r\n")
    same = _digest(call.tool.encode() + b"\0" + unspaced)
    opening = arguments[:MAX_WORDED_BYTES]
    sample = _sample(words.of_values(opening))
    edges = words.ends(arguments, EDGE)
    wait = waits.asked_for(call.tool, edges)
    if not call.tool:
        return CallSketch(same, sample, wait)
    note = 0
    if _NOTE_TOOL.search(call.tool) or _COUNTED_TRY.search(edges):
        note = crc32(_NUMBER_IN_PROSE.sub(b" ", arguments))
    is_a_gesture = bool(_GESTURE.search(words.normalised(call.tool)) or _GESTURE_AS_AN_ACTION.search(edges))
    return CallSketch(same, sample, wait, note, is_a_gesture)


def of_result(call: Call, text: str, failed: bool, denies_error: bool = False) -> ResultSketch:
    """Sketch a call's result. The format's own error flag is on if it `failed`, and off if it `denies_error`."""
    whole = words.normalised(text)
    arguments = words.normalised(call.arguments[:MAX_WORDED_BYTES])
    status = declared.by_result(whole, arguments, failed, denies_error)
    body = noise.removed(whole, call.tool, status.is_an_exit_status)
    edges = words.ends(whole, EDGE)
    waited = waits.spent(call.tool, arguments, edges, status.has_exited)
    sketch = ResultSketch(_digest(body), failed, waited=waited)

    if waits.ran_out(call.tool, arguments, edges, waited):
        return sketch
    if status is Declared.EXIT_ZERO:
        return _of_a_command_that_worked(sketch, body, arguments)
    if status.is_an_exit_status or status is Declared.FAILURE:
        return _of_a_failure(sketch, body, arguments, status)
    sketch = _by_its_words(sketch, body, arguments, status)
    # What was taken for noise may be the very answer, such as a time, by which different calls' results differ.
    if sketch.content and body != whole:
        return replace(sketch, weak=True)
    return sketch


def _of_a_command_that_worked(sketch: ResultSketch, body: bytes, arguments: bytes) -> ResultSketch:
    has_content = len(set(words.split(words.ends(body, EDGE)))) >= _OUTPUT_WORDS
    return replace(sketch, content=has_content, weak=has_content, shows_call=_shows_lines_of_the_call(body, arguments))


def _of_a_failure(sketch: ResultSketch, body: bytes, arguments: bytes, status: Declared) -> ResultSketch:
    headline = phrases.headline(body)
    is_a_miss = phrases.reports_a_missing_thing(headline) or phrases.reports_no_results(headline)
    sketch = _with_own_words(replace(sketch, error=True, empty=is_a_miss), body, arguments)
    # Programs such as `grep` and `test` answer "no" by their exit status alone.
    if status is Declared.EXIT_ONE and _ASKING_COMMAND.search(arguments):
        return replace(sketch, weak=True)
    if status.is_an_exit_status and phrases.printed(body) <= words.of_values(arguments):
        return replace(sketch, weak=True)
    return sketch


def _by_its_words(sketch: ResultSketch, body: bytes, arguments: bytes, status: Declared) -> ResultSketch:
    headline = phrases.headline(body)
    reads_as_an_error = phrases.reports_failure(headline, arguments)
    # A search can work and find nothing, so that is read whatever the status.
    empty = phrases.reports_no_results(headline)
    error = False
    if status is Declared.NOTHING:
        error = reads_as_an_error
        empty = empty or phrases.reports_a_missing_thing(headline)
    elif status is Declared.NO_ERROR and reads_as_an_error and phrases.is_labelled_an_error(headline):
        # The tool has caught its own exception. The flag still counts for more, so this is only weak evidence.
        error = True
        sketch = replace(sketch, weak=True)

    lines = _edge_lines(body)
    sentences = [line for line in lines if line.count(b" ") >= _SPACES_IN_A_SENTENCE or phrases.complains(line)]
    sketch = replace(sketch, lines=_hashes(sentences))
    if error or empty:
        grounds = _hashes(filter(phrases.complains, sentences))
        sketch = replace(sketch, error=error, empty=empty, grounds=grounds, page=len(body) > _PAGE_BYTES)
        # A long text that only seems to be an error gets no wording, so it matches nothing but its own gist.
        if len(body) > MAX_WORDED_BYTES:
            return sketch
        return _with_own_words(sketch, body, arguments)
    if phrases.is_an_empty_list(body, arguments) or _is_a_silent_search(body, arguments):
        return replace(sketch, empty=True, wording=_sample([b"empty"]))

    sketch = replace(sketch, shows_call=_shows_lines_of_the_call(body, arguments))
    # Beside a status of success, words of failure are a remark that any call may get.
    if reads_as_an_error or phrases.acknowledges(headline) or len(words.of_values(headline)) < _CONTENT_WORDS:
        return sketch
    if len(lines) < _FIRST_LINES + _LAST_LINES:
        return replace(sketch, content=True, grounds=sketch.lines)
    return replace(sketch, content=True)


def _edge_lines(body: bytes) -> list[bytes]:
    pieces = words.ends(body, MAX_WORDED_BYTES // 2).replace(b"\\n", b"\n").split(b"\n")
    lines = [piece for piece in map(bytes.strip, pieces) if piece]
    return lines[:_FIRST_LINES] + lines[_FIRST_LINES:][-_LAST_LINES:]


def _hashes(lines: Iterable[bytes]) -> tuple[int, ...]:
    return tuple(sorted(set(map(_short_hash, lines))))


def _is_a_silent_search(body: bytes, arguments: bytes) -> bool:
    return phrases.reports_no_output(body) and bool(_SEARCH_COMMAND.search(arguments))


def _with_own_words(sketch: ResultSketch, body: bytes, arguments: bytes) -> ResultSketch:
    text = _COUNT_OF_PASSES.sub(b"", words.ends(body, MAX_WORDED_BYTES // 2))
    said = set(words.split(text))
    own = said - words.of_values(arguments)
    plain = sorted(filter(words.is_plain, own))
    places = [place for place in _PLACE_OR_MEASURE.findall(words.ends(text, EDGE)) if place.strip() not in arguments]
    figures = sum(int(word) for word in own if word.isdigit() and len(word) <= _MAX_FIGURE_DIGITS)
    sketch = replace(sketch, wording=_sample(plain), message=crc32(b" ".join(plain + places)), figures=figures)
    echoes = _sample(said - own)
    if len(echoes) < SAMPLE_SIZE:
        return replace(sketch, echoes=echoes)
    return sketch


def _shows_lines_of_the_call(body: bytes, arguments: bytes) -> bool:
    """Tell whether the result has most of the first few lines of a text in the arguments."""
    # The first and the last piece have JSON around them, and a line with an escape would be spelt otherwise.
    pieces = arguments.replace(b"\\n", b"\n").split(b"\n", 9)
    lines = [piece.strip() for piece in pieces[1:-1]]
    telling = [line for line in lines if len(line) >= 8 and b"\\" not in line]
    shown = [line for line in telling if line in body]
    return len(shown) > len(telling) / 2


def _sample(some_words: Iterable[bytes]) -> tuple[int, ...]:
    """Return the smallest hashes of the plain words, as MinHash does."""
    hashes = set(map(_short_hash, filter(words.is_plain, some_words)))
    return tuple(sorted(hashes)[:SAMPLE_SIZE])


def _short_hash(text: bytes) -> int:
    return crc32(text) & 0xFFFF


def _digest(text: bytes) -> int:
    return int.from_bytes(blake2b(text, digest_size=6).digest())
