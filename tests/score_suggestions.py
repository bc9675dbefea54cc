"""Scores `runbrake suggest` on runs that it was not given.

    python -m tests.score_suggestions [--draws N] [--end-to-end N] FILE...

The files are those of `score_recordings`. Each run is measured once. A draw takes 30 to 60 runs of one source, chooses
caps from them, and tries those on the source's other runs. It draws in three ways: from all runs, from the successes
alone, and from all runs with `success` removed. A model with no listed price costs $3 and $15 a million tokens.

`--end-to-end` gives the first draws of each source to the real `suggest` and `replay`, and fails if they differ.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from runbrake.config.schema import Config
from runbrake.offline import caps
from runbrake.offline.measures import Measurer
from runbrake.offline.recordings import of_document
from tests.score_recordings import recordings

SETTINGS = {"unknown_model_price": {"input": "3", "output": "15"}, "policies": [{"name": "p"}]}
CONFIG = Config.model_validate(SETTINGS)
[POLICY] = CONFIG.policies
FEWEST, MOST = 30, 60
LEFT_OVER = 5
"""A draw leaves at least so many runs to try its caps on."""
WAYS = ("all runs", "successes", "unmarked")
COLUMNS = {
    "successes hit": "{:.2%}",
    "draws over 2%": "{:.1%}",
    "stated bound": "{:.0%}",
    "draws over it": "{:.1%}",
    "steps / largest": "{:.1f}",
    "failed tokens saved": "{:.1%}",
    "without no_progress": "{:.1%}",
}


def draws(runs, way, count):
    """Yield the places of each sample's runs."""
    pool = [at for at, run in enumerate(runs) if run.success or way != "successes"]
    most = min(MOST, len(pool) - LEFT_OVER)
    for seed in range(count if most >= FEWEST else 0):
        random = Random(seed)
        yield set(random.sample(pool, random.randint(FEWEST, most)))


def saved(chosen, runs):
    spent = sum(run.course.spent_after(0).tokens for run in runs)
    return sum(hit.tokens for hit in map(chosen.hit_any, runs) if hit) / spent


def score(runs, drawn, way):
    """Return the figures of one draw. One is missing if the draw leaves nothing to measure it on."""
    sample = [runs[at]._replace(success=None) if way == "unmarked" else runs[at] for at in drawn]
    healthy = caps.healthy(sample)
    chosen = caps.choose(sample, healthy, POLICY)
    others = [run for at, run in enumerate(runs) if at not in drawn]
    figures = {"steps / largest": chosen.limits["steps"] / max(run.needs.steps for run in sample)}
    assert figures["steps / largest"] <= 4

    successes = [run for run in others if run.success]
    if successes:
        share = sum(chosen.hit_any(run) is not None for run in successes) / len(successes)
        figures |= {"successes hit": share, "draws over 2%": share > 0.02}
        if healthy:
            bound = chosen.most_stopped(healthy)
            figures |= {"stated bound": bound, "draws over it": share > bound}
    failures = [run for run in others if not run.success]
    if failures:
        figures["failed tokens saved"] = saved(chosen, failures)
        figures["without no_progress"] = saved(caps.Caps(chosen.limits, chosen.tools, ""), failures)
    return figures


def print_row(source, runs, way, count):
    sums, counts = Counter(), Counter()
    for drawn in draws(runs, way, count):
        figures = score(runs, drawn, way)
        sums.update(figures)
        counts.update(figures.keys())
    if counts:
        cells = [form.format(sums[name] / counts[name]) if counts[name] else "" for name, form in COLUMNS.items()]
        print(way, source, sum(run.success for run in runs), *cells, sep=" | ")


def confirm(documents, runs, drawn, folder):
    """Return how many runs the real commands hit. They must be those that the measures say."""

    def runbrake(*arguments):
        command = [sys.executable, "-m", "runbrake", *arguments]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout

    (folder / "c.yaml").write_text(json.dumps(SETTINGS))
    (folder / "sample.jsonl").write_text("\n".join(json.dumps(documents[at]) for at in drawn))
    (folder / "all.jsonl").write_text("\n".join(map(json.dumps, documents)))
    (folder / "next.yaml").write_text(runbrake("suggest", "--config", "c.yaml", "sample.jsonl"))
    lines = map(json.loads, runbrake("replay", "--json", "--config", "next.yaml", "all.jsonl").splitlines())
    hits = [line["first_refusal"] is not None or line["stopped_at"] is not None for line in lines]

    sample = [runs[at] for at in drawn]
    chosen = caps.choose(sample, caps.healthy(sample), POLICY)
    assert hits == [chosen.hit_any(run) is not None for run in runs]
    return sum(hits)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--draws", type=int, default=500)
    parser.add_argument("--end-to-end", type=int, default=0)
    parser.add_argument("files", nargs="+")
    arguments = parser.parse_args()

    documents = {}
    for document in recordings(arguments.files):
        documents.setdefault(document["source"], []).append(document)
    measure = Measurer(CONFIG, POLICY).measure
    sources = {source: [measure(of_document(each)) for each in own] for source, own in documents.items()}

    print("drawn from", "source", "successes", *COLUMNS, sep=" | ")
    for way in WAYS:
        for source, runs in sources.items():
            print_row(source, runs, way, arguments.draws)
    with TemporaryDirectory() as folder:
        for source, runs in sources.items():
            for drawn in draws(runs, "all runs", arguments.end_to_end):
                hits = confirm(documents[source], runs, drawn, Path(folder))
                print(f"{source}: suggest and replay hit the same {hits} of {len(runs)} runs")


if __name__ == "__main__":
    main()
