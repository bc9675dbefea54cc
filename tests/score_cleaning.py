"""Estimates what cutting results saves of a cached bill, if the agent does just what it did.

    python -m tests.score_cleaning FILE...

The files are those of `score_recordings`. Each step reads from the cache as many of its messages as are the same, from
the first on, as in the step before. It writes the others. Sizes are in bytes, which stand for tokens.
"""

import json
import sys
from collections import Counter
from functools import partial

from runbrake.core.events import Cleaning
from runbrake.history.cleaning import cleaned
from tests.score_recordings import recordings

# These are in units of the plain input price.
CACHE_READ = 0.1
CACHE_WRITE = 1.25
OUTPUT = 5
MASK = "[an earlier result was removed]"
UNMASKED = 10


def text_of(message):
    content = message.get("content") or ""
    if not isinstance(content, str):
        content = json.dumps(content)
    calls = [each["function"] for each in message.get("tool_calls") or []]
    return content + "".join(each["name"] + each["arguments"] for each in calls)


def size(text):
    return len(text.encode("utf-8", "replace"))


def bill(messages, max_bytes=None, unmasked=None):
    """With `unmasked`, each step masks all results but that many of the latest."""
    total = 0
    sizes, results, cached = [], [], []
    for message in messages:
        text = text_of(message)
        if message["role"] == "tool":
            text = cleaned(text, Cleaning(max_bytes, advice=True))
            results.append(len(sizes))
        if message["role"] == "assistant":
            for at in results[:-unmasked] if unmasked else ():
                sizes[at] = min(sizes[at], size(MASK))
            same = next((at for at, was in enumerate(cached) if sizes[at] != was), len(cached))
            total += CACHE_READ * sum(sizes[:same]) + CACHE_WRITE * sum(sizes[same:]) + OUTPUT * size(text)
            cached = list(sizes)
        sizes.append(size(text))
    return total


def main(paths):
    ways = {
        "20 kB": partial(bill, max_bytes=20_000),
        "10 kB": partial(bill, max_bytes=10_000),
        "5 kB": partial(bill, max_bytes=5_000),
        f"mask all but {UNMASKED}": partial(bill, unmasked=UNMASKED),
    }
    totals = {}
    for run in recordings(paths):
        results = [size(text_of(each)) for each in run["messages"] if each["role"] == "tool"]
        counts = Counter({name: way(run["messages"]) for name, way in ways.items()})
        counts.update(runs=1, whole=bill(run["messages"]), results=len(results))
        counts.update(over_20=sum(each > 20_000 for each in results), over_10=sum(each > 10_000 for each in results))
        for source in (run["source"], "~all"):
            totals.setdefault(source, Counter()).update(counts)

    print("source", "runs", "results over 20 kB", "over 10 kB", *ways, sep=" | ")
    for source, counts in sorted(totals.items()):
        over = [f"{counts[key] / counts['results']:.1%}" for key in ("over_20", "over_10")]
        changes = [f"{counts[name] / counts['whole'] - 1:+.1%}" for name in ways]
        print(source.removeprefix("~"), counts["runs"], *over, *changes, sep=" | ")


if __name__ == "__main__":
    main(sys.argv[1:])
