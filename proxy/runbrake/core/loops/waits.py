"""Tells from a call, or from its result, that the tool waited. A recording may have no times to show that."""

import re

from runbrake.core.loops import words

POLL_WAIT = 5.0
"""A repeat is a poll if so many seconds were spent, in a tool or in the agent, since the call that it repeats."""
SHORT_WAIT = 1.0
"""A wait of so many seconds may be a quick poll's, or only a slow tool's."""

# These are words in a tool's name.
_WAITING = frozenset(("wait", "await", "sleep"))
_WRITING = frozenset(("writefile", "edit", "editor", "multiedit", "patch", "replace", "create"))
_POLLING = frozenset(("poll", "watch", "output", "status", "result", "job", "task", "process", "receive", "events"))

_LENGTH = rb"(?P<number>\d{1,9}(?:\.\d{1,9})?)\ ?(?P<unit>ms|m\b|min|h\b)?"
_SECONDS_IN = {b"ms": 0.001, b"m": 60, b"min": 60, b"h": 3600}

# These match in a call.
_STATED_WAIT = re.compile(
    rb"""(?:sleep(?:\ -s[a-z]{0,6})?[\ (",]{1,4}
        | "(?P<key>(?:(?:max_?)?wait|sleep|delay|(?:long_?)?poll_?(?:timeout|sec))[a-z_]{0,20})":\ ?"?
        | "duration(?:_sec)?":\ ?(?=[\d.]{1,12},\s{0,20}"key)  # how long a terminal is left after some keys
        | "keystrokes":\ ?"(?:[^"\\]|\\.){0,200}+",\s{0,20}"duration(?:_sec)?":\ ?
        )"""
    + _LENGTH,
    re.VERBOSE,
)
_OPEN_ENDED_WAIT = re.compile(
    rb"""\"(?:block(?:ing)?|follow|wait(?:_?(?:for|until)\w{0,20})?)":\ ?"?true
      | ":\ ?"(?:\w{1,20}\ )?wait(?:"|\ [-$%\d])  # an action, or a command
      | \.wait_?for""",
    re.VERBOSE,
)
_TIME_TO_YIELD = re.compile(rb'"(?P<key>(?:yield_?(?:time|ms)|block_?(?:for|until))[a-z_]{0,20})": ?"?' + _LENGTH)
_TIME_ALLOWED = re.compile(rb'time_?out(?P<key>\w{0,20})": ?"?' + _LENGTH)

# These match in a result.
_UNFINISHED = re.compile(
    rb"""still\ (?:running|in\ progress|executing|working|pending|processing)|no\ new\ output|process\ (?:is\ )?running
      | stat(?:us|e)\W{1,6}(?:running|pending|in.progress|queued)|wait\ longer""",
    re.VERBOSE,
)
_TIMED_OUT = re.compile(rb"time(?:d[ _])?out")
_TIME_WAITED = re.compile(rb"waited(?: for|(?P<key>\w{0,10}))\W{1,4}" + _LENGTH)
_TIME_PASSED = re.compile(rb"(?P<key>after|wall[ _]time\w{0,10})\W{1,4}" + _LENGTH + rb"(?! ?[a-rt-z])")


def asked_for(tool: str, arguments: bytes) -> float:
    """Return the seconds that a call asks its tool to wait. A wait with no stated length counts as a poll's."""
    name = words.of_a_name(tool)
    is_for_waiting = not _WAITING.isdisjoint(name)
    # A program that is only written down does not sleep.
    if not is_for_waiting and (name[-1:] == ("write",) or "file" in name or not _WRITING.isdisjoint(name)):
        return 0.0
    stated = _longest(_STATED_WAIT, arguments)
    if stated is not None:
        return stated
    if is_for_waiting or _OPEN_ENDED_WAIT.search(arguments):
        return POLL_WAIT
    return 0.0


def spent(tool: str, arguments: bytes, edges: bytes, has_exited: bool) -> float:
    """Return the seconds for which a result shows that its tool has waited."""
    is_unfinished = bool(_UNFINISHED.search(edges))
    seconds = [_longest(_TIME_WAITED, edges)]
    if is_unfinished:
        seconds.append(_longest(_TIME_PASSED, edges))

    # The time that a call allows is only the most that it may take, and a command that has ended did not need it all.
    if not has_exited:
        seconds.append(_longest(_TIME_TO_YIELD, arguments))
        if is_unfinished or not _POLLING.isdisjoint(words.of_a_name(tool)):
            seconds.append(_longest(_TIME_ALLOWED, arguments))
        if is_unfinished and _TIMED_OUT.search(edges):
            seconds.append(POLL_WAIT)
    return max(filter(None, seconds), default=0.0)


def ran_out(tool: str, arguments: bytes, edges: bytes, seconds_spent: float) -> bool:
    """Tell whether a tool waited as long as it may for work that goes on. Some report that as an error."""
    if seconds_spent >= SHORT_WAIT and _UNFINISHED.search(edges):
        return True
    return bool(_TIMED_OUT.search(edges)) and asked_for(tool, words.ends(arguments, words.EDGE)) >= POLL_WAIT


def _longest(pattern: re.Pattern[bytes], text: bytes) -> float | None:
    if not pattern.search(text):
        return None
    return max(map(_seconds, pattern.finditer(text)))


def _seconds(wait: re.Match[bytes]) -> float:
    unit = wait["unit"]
    if wait["key"] and wait["key"].endswith((b"ms", b"millis", b"milliseconds")):
        unit = b"ms"
    return float(wait["number"]) * _SECONDS_IN.get(unit, 1)
