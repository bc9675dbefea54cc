"""Tells from a call, or from its result, that the tool waited. A recording may have no times to show that."""

import re

POLL_WAIT = 5.0
"""A repeat is a poll if so many seconds were spent, in a tool or in the agent, since the call that it repeats."""
SHORT_WAIT = 1.0
"""A wait of so many seconds may be a quick poll's, or only a slow tool's."""

_WAITING_TOOL = re.compile(r"(?:^|[\W_])(?:a?wait|sleep)(?!ing|list)", re.IGNORECASE)
_WRITING_TOOL = re.compile(r"write_?file|^write$|edit|patch|replace|create", re.IGNORECASE)
_WAITING_SWITCH = re.compile(rb'"(?:block(?:ing)?|wait(?:_?(?:for|until)\w{0,20})?)": ?"?true')
_STATED_WAIT = re.compile(
    rb"""(?:sleep(?:\ -s[a-z]{0,6})?[\ (]
        | "(?:(?:max_?)?wait|sleep|yield_?time|block_?(?:for|until))(?P<key>[a-z_]{0,20})":\ ?"?
        | "duration(?:_sec)?":\ ?(?=[\d.]{1,12},\ ?"key))  # how long a terminal is left after some keys
        (?P<number>\d{1,9}(?:\.\d{1,9})?)(?P<unit>ms|m\b|h\b)?""",
    re.VERBOSE,
)
_SECONDS_IN = {b"ms": 0.001, b"m": 60, b"h": 3600}

_UNFINISHED = re.compile(
    rb"""still\ (?:running|in\ progress|executing|working|pending|processing)|no\ new\ output|process\ (?:is\ )?running
      | (?:status|state)\W{1,6}(?:running|pending|in.progress|queued)""",
    re.VERBOSE,
)
_TIME_ALLOWED = re.compile(rb'"\w{0,20}time_?out\w{0,20}": ?"?[1-9]')
_TIME_PASSED = re.compile(rb"(?:after|waited) (?:[5-9]|[1-9]\d{1,5})(?:\.\d{1,9})? ?s")


def asked_for(tool: str, arguments: bytes) -> float:
    """Return the seconds that a call asks its tool to wait. A wait with no stated length counts as a poll's."""
    # A program that is only written down does not sleep.
    if _WRITING_TOOL.search(tool):
        return 0.0
    stated = [_seconds(wait) for wait in _STATED_WAIT.finditer(arguments)]
    if stated:
        return max(stated)
    if _WAITING_TOOL.search(tool) or _WAITING_SWITCH.search(arguments):
        return POLL_WAIT
    return 0.0


def _seconds(wait: re.Match[bytes]) -> float:
    unit = wait["unit"]
    if wait["key"] and wait["key"].endswith((b"ms", b"millis", b"milliseconds")):
        unit = b"ms"
    return float(wait["number"]) * _SECONDS_IN.get(unit, 1)


def ran_out(edges: bytes, arguments: bytes) -> bool:
    """Tell whether a tool waited as long as it may for work that goes on. Some report that as an error."""
    if not _UNFINISHED.search(edges):
        return False
    return bool(_TIME_ALLOWED.search(arguments) or _TIME_PASSED.search(edges))
