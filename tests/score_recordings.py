"""Scores `loops.no_progress`, and some simple rules, on recorded runs whose outcome is known.

    python -m tests.score_recordings FILE...

Each line of a file, gzipped or not, is `{"source", "success", "messages"}` in Chat Completions form. A step is an
assistant message, and its input is the characters of all earlier messages. A rule's first refusal or stop is its
intervention. False stops are the successful runs with one. Saved is the share of failed runs' input that comes after.

One table scores each source with the limit for `balanced` that the other sources would have chosen. The last plays the
runs as other harnesses would have sent them, with each shell's result in another envelope.
"""

import gzip
import json
import re
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch
from zlib import crc32

from runbrake.config.schema import Config
from runbrake.core.loops import progress
from runbrake.core.types import Call
from runbrake.offline.player import Player
from runbrake.offline.recordings import of_messages

CONFIG = Config.model_validate(
    {"policies": [{"name": preset, "loops": {"no_progress": preset}} for preset in progress.PRESETS]}
)
PLAYER = Player(CONFIG)
LIMITS = (3, 4, 5, 6, 7)
MOST_FALSE_STOPS = 0.003
ENVELOPES = {
    "no exit status": lambda status, output, number: output,
    "a header with an id, a time and the status": lambda status, output, number: (
        f"Run: {crc32(str(number).encode()):08x}\nTook 0.{number} s\nExit status: {status}\n\n{output}"
    ),
    "no status, and a footer of advice": lambda status, output, number: (
        f"{output}\n\nKeep your list of tasks up to date, and call the submit tool once all of the work is finished."
    ),
    "no status, and a footer that speaks of errors": lambda status, output, number: (
        f"{output}\n\nCommands that fail, or cannot finish within the timeout, are reported as an error."
    ),
}
TEXT_ENVELOPE = re.compile(
    r"(?:\(exit code |<returncode>)(-?\d+)(?:\) ?|</returncode>\n<output>\n)(.*?)(?:</output>)?", re.S
)


class Score(NamedTuple):
    source: str
    success: bool
    noticed: bool
    stopped: bool
    spent: int
    saved: int


def recordings(paths):
    for path in map(Path, paths):
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
            yield from (json.loads(line) for line in lines if line.strip())


def calls_of(message):
    for call in message.get("tool_calls") or []:
        arguments = call["function"]["arguments"]
        try:
            arguments = json.dumps(json.loads(arguments), sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        except ValueError:
            arguments = arguments.strip()
        yield Call(call["id"], call["function"]["name"], arguments)


def first_verdicts(preset, run):
    """The steps of the first notice and of the first refusal or stop, or None for either."""
    policy = CONFIG.policy_named(preset)
    played = PLAYER.play(policy, of_messages(run, policy))
    return played.step_of_first("notice"), played.step_of_first("refuse", "stop")


def with_limit(limit, run):
    with patch.dict(progress.PRESETS, balanced=progress.PRESETS["balanced"]._replace(limit=limit)):
        return first_verdicts("balanced", run)


def status_and_output(result):
    """Take a shell's result out of its envelope, or return None for any other result."""
    match = TEXT_ENVELOPE.fullmatch(result)
    if match:
        return match.groups()
    if not result.startswith('{\n  "returncode"'):
        return None
    try:
        fields = json.loads(result)
    except ValueError:
        return None
    return fields.pop("returncode"), "".join(value for value in fields.values() if isinstance(value, str))


def in_envelope(envelope, run):
    messages = []
    for number, message in enumerate(run["messages"]):
        parts = message["role"] == "tool" and status_and_output(message["content"] or "")
        messages.append(message | {"content": envelope(*parts, number)} if parts else message)
    return first_verdicts("balanced", run | {"messages": messages})


def simple(is_loop, run):
    seen = []
    for step, message in enumerate((each for each in run["messages"] if each["role"] == "assistant"), 1):
        for call in calls_of(message):
            seen.append((call.name, call.arguments))
            if is_loop(seen):
                return None, step
    return None, None


def in_a_row(count, seen):
    return seen[-count:] == seen[-1:] * count


def in_a_cycle(seen):
    laps = (seen[-period:] for period in range(2, len(seen) // 3 + 1))
    return any(seen[-3 * len(lap) :] == lap * 3 and len(set(lap)) > 1 for lap in laps)


RULES = {
    **{f"`{preset}`": partial(first_verdicts, preset) for preset in progress.PRESETS},
    "any second identical call": partial(simple, lambda seen: seen[-1] in seen[:-1]),
    "3 identical calls in a row": partial(simple, partial(in_a_row, 3)),
    "5 identical calls in a row": partial(simple, partial(in_a_row, 5)),
    "a cycle of different calls, 3 laps": partial(simple, in_a_cycle),
}


def score(rule, run):
    inputs, characters = [], 0
    for message in run["messages"]:
        if message["role"] == "assistant":
            inputs.append(characters)
        characters += len(message.get("content") or "")
        characters += sum(len(call["function"]["arguments"]) for call in message.get("tool_calls") or [])
    notice, stop = rule(run)
    saved = sum(inputs[stop:]) if stop else 0
    return Score(run["source"], run["success"], bool(notice), bool(stop), sum(inputs), saved)


def shares(scores):
    """False stops, notices and saved."""
    good, bad = [each for each in scores if each.success], [each for each in scores if not each.success]
    return (
        sum(each.stopped for each in good) / (len(good) or 1),
        sum(each.noticed for each in good) / (len(good) or 1),
        sum(each.saved for each in bad) / (sum(each.spent for each in bad) or 1),
    )


def chosen_without(source, by_limit):
    """The lowest limit that keeps false stops within bounds on the other sources, or else the highest."""
    for limit in LIMITS:
        false_stops, _, _ = shares([each for each in by_limit[limit] if each.source != source])
        if false_stops <= MOST_FALSE_STOPS:
            return limit
    return LIMITS[-1]


def row(name, scores):
    stopped = [each.stopped for each in scores if each.success]
    false_stops, notices, saved = shares(scores)
    return f"| {name} | {false_stops:.2%} ({sum(stopped)} of {len(stopped)}) | {notices:.1%} | {saved:.1%} |"


def table(heading, rows):
    print(f"| {heading} | false stops | notices | saved |", "| --- | --- | --- | --- |", sep="\n")
    print(*(row(name, scores) for name, scores in rows.items()), "", sep="\n")


def main(paths):
    scores, by_limit = {name: [] for name in RULES}, {limit: [] for limit in LIMITS}
    by_envelope = {name: [] for name in ENVELOPES}
    for run in recordings(paths):
        for name, envelope in ENVELOPES.items():
            by_envelope[name].append(score(partial(in_envelope, envelope), run))
        for name, rule in RULES.items():
            scores[name].append(score(rule, run))
        for limit in LIMITS:
            by_limit[limit].append(score(partial(with_limit, limit), run))
    table("rule", scores)
    balanced = scores["`balanced`"]
    sources = sorted({each.source for each in balanced})
    table("`balanced` on", {source: [each for each in balanced if each.source == source] for source in sources})
    table("`balanced` with limit", by_limit)
    held_out = {}
    for source in sources:
        limit = chosen_without(source, by_limit)
        held_out[f"{source}, limit {limit}"] = [each for each in by_limit[limit] if each.source == source]
    table("held out", held_out | {"pooled": [each for part in held_out.values() for each in part]})
    table("`balanced` with", by_envelope)


if __name__ == "__main__":
    main(sys.argv[1:])
