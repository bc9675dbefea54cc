"""Scores `loops.no_progress`, and some simple rules, on recorded runs whose outcome is known.

    python -m tests.score_recordings FILE...

Each line of a file, gzipped or not, is `{"source", "success", "messages"}` in Chat Completions form. A step is an
assistant message, and its input is the characters of all earlier messages. A rule's first refusal or stop is its
intervention. False stops are the successful runs with one. Saved is the share of failed runs' input that comes after.
"""

import gzip
import json
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

from runbrake.core import progress, sketches
from runbrake.core.terms import Call
from runbrake.core.trail import Trail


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
    trail, waiting, step, notice = Trail(), {}, 0, None
    for message in run["messages"]:
        text = message.get("content") or ""
        if message["role"] != "assistant":
            if asked := waiting.pop(message.get("tool_call_id", ""), None):
                key, call = asked
                trail = trail.answered(key, sketches.of_result(call, text, False), 0)
            continue
        step += 1
        for index, call in enumerate(list(calls_of(message)) or [Call("", "", text)]):
            key, sketch = f"{step}.{index}", sketches.of_call(call)
            if stall := progress.judge(preset, trail, call.tool, sketch, step, 0):
                if stall.action != "notice":
                    return notice, step
                notice = notice or step
            trail = trail.asked(key, call.tool, sketch, step, 0, False)
            waiting[call.id] = key, call
    return notice, None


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


def row(name, scores):
    good, bad = [each for each in scores if each.success], [each for each in scores if not each.success]
    stops, notices = sum(each.stopped for each in good), sum(each.noticed for each in good)
    saved = sum(each.saved for each in bad) / (sum(each.spent for each in bad) or 1)
    runs = len(good) or 1
    return f"| {name} | {stops / runs:.2%} ({stops} of {len(good)}) | {notices / runs:.1%} | {saved:.1%} |"


def table(heading, rows):
    print(f"| {heading} | false stops | notices | saved |", "| --- | --- | --- | --- |", sep="\n")
    print(*(row(name, scores) for name, scores in rows.items()), "", sep="\n")


def main(paths):
    scores = {name: [] for name in RULES}
    for run in recordings(paths):
        for name, rule in RULES.items():
            scores[name].append(score(rule, run))
    table("rule", scores)
    balanced = scores["`balanced`"]
    sources = sorted({each.source for each in balanced})
    table("`balanced` on", {source: [each for each in balanced if each.source == source] for source in sources})
    table("`balanced` without", {source: [each for each in balanced if each.source != source] for source in sources})


if __name__ == "__main__":
    main(sys.argv[1:])
