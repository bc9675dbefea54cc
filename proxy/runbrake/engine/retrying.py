"""When runbrake sends a model call again by itself. The agent's client retries all else."""

import re

REASK_PAUSES = (0.5, 2.0)
"""The seconds before each new try of a re-ask that failed. A client cannot retry a request that it never made."""
LONGEST_PAUSE = 10
WORTH_RETRYING = (408, 409, 429, 500, 502, 503, 504, 529)

REJECTIONS = (400, 422)
MAX_CAP_RETRIES = 5
_USUAL_MAXIMA = (64_000, 32_000, 16_000, 8000, 4000)
_LEAST_CAP = 16
_TEMPLATE_TOKENS = 256
"""What a server may add to a prompt, beyond what an estimate can see."""
_READ_BYTES = 4096

NAMES_THE_CAP = re.compile(r"max_?(completion_|output_?|new_)?tokens|maximum tokens")
_GIVES_A_MAXIMUM = re.compile(r"too large|too high|at most|less than|range|maximum|<=")
_COMPARES = re.compile(r"exceed|greater")
_GIVES_A_MINIMUM = re.compile(r"(must|should|has to) (be greater|exceed)")
_UNKNOWN_FIELD = re.compile(r"unknown|unrecogni|unexpected|unsupported|not (supported|permitted|allowed)|forbidden")
_NAMES_THINKING = re.compile(r"budget_?tokens")
_THOUSANDS_COMMA = re.compile(r"(?<=\d),(?=\d{3}\b)")
FULL_CONTEXT = re.compile(r"maximum context length|context_length_exceeded")
_WINDOW = re.compile(r"context length (?:is|of) (\d{1,9})")
_INPUT = re.compile(r"(\d{1,9}) (?:in the messages|input tokens|in your prompt|of text input)")
_AT_MOST = re.compile(r"at most (\d{1,9})")
# A shorter number is a status or a lower bound, and one beside a hyphen is part of a model's name.
_NUMBER = re.compile(r"(?<![\w.-])(\d{4,9})(?![\w-])( \(exclusive\))?")


def pause_before_retry(tries: int, retry_after: float | None) -> float:
    """Return how long to wait after a re-ask that has been tried again so many times has failed."""
    return min(max(REASK_PAUSES[tries], retry_after or 0), LONGEST_PAUSE)


def wording_of(error: bytes) -> str:
    return error[:_READ_BYTES].decode("utf-8", "replace").lower()


def rejects_the_field_of_the_cap(status: int, error: bytes) -> bool:
    text = wording_of(error)
    return status in REJECTIONS and bool(NAMES_THE_CAP.search(text) and _UNKNOWN_FIELD.search(text))


def lower_cap(status: int, error: bytes, cap: int, input_estimate: int) -> int | None:
    """Return a lower cap to try, if the error says that the one which runbrake added is above the model's own.

    The price list knows no model's maximum, so that is common. The request never goes again without a cap. If an
    error is misread, that costs one more refusal, and no money.
    """
    if status not in REJECTIONS:
        return None
    text = _THOUSANDS_COMMA.sub("", wording_of(error))
    if FULL_CONTEXT.search(text):
        stated = _room_in_the_window(text, input_estimate)
    elif _says_the_cap_is_too_high(text):
        stated = _stated_maxima(text)
    else:
        return None
    lower = [number for number in stated if _LEAST_CAP <= number < cap]
    return max(lower or [number for number in _USUAL_MAXIMA if number < cap], default=None)


def _says_the_cap_is_too_high(text: str) -> bool:
    # An error about a thinking budget wants a higher cap.
    if not NAMES_THE_CAP.search(text) or _NAMES_THINKING.search(text):
        return False
    if _GIVES_A_MAXIMUM.search(text):
        return True
    return bool(_COMPARES.search(text)) and not _GIVES_A_MINIMUM.search(text)


def _stated_maxima(text: str) -> list[int]:
    at_most = _AT_MOST.search(text)
    if at_most:
        return [int(at_most[1])]
    # Servers word it in many other ways, so any number in the error may be the maximum.
    return [int(number) - 1 if exclusive else int(number) for number, exclusive in _NUMBER.findall(text)]


def _room_in_the_window(text: str, input_estimate: int) -> list[int]:
    window = _WINDOW.search(text)
    if not window:
        return []
    stated_input = _INPUT.search(text)
    used = int(stated_input[1]) if stated_input else input_estimate + _TEMPLATE_TOKENS
    return [int(window[1]) - used]
