"""The lines of `runbrake waste`, against bills worked out by hand.

A token costs 10 millionths, 1 if it is read from the cache, 12 if it is written to it, and 50 as output.
"""

import json
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runbrake.cli import waste_text
from runbrake.core.loops import sketches
from runbrake.core.types import Call, Usage
from runbrake.core.views.trace import Traced, TracedCall
from runbrake.pricing.rates import Rates, Tariff
from runbrake.waste.report import Report
from runbrake.waste.run import Analysis

RATES = {"input": 10 * 10**9, "output": 50 * 10**9}
CACHED = RATES | {"cache_read": 10**9, "cache_write": 12 * 10**9}
PRICES = {"m": CACHED, "other": CACHED, "claude-sonnet-4": CACHED, "claude-opus-4-5": CACHED, "uncached": RATES}
PAGE = "twelve different words make this result more than a bare acknowledgement of the call: "


def tariff(model):
    return Tariff(lambda *_: Rates.filled(PRICES[model], 0)) if model in PRICES else None


def step(tokens, read=0, written=0, output=0, model="m", at=0, results=(), **fields):
    usage = Usage(tokens, output, read, written, fields.pop("for_an_hour", 0))
    return Traced("step", at, at, model, usage, results=list(results), **fields)


def used(tool, argument, result, failed=False, **fields):
    call = Call("", tool, json.dumps({"q": argument}))
    sketch = None if result is None else sketches.of_result(call, result, failed)
    return TracedCall(tool, call.fingerprint, sketch=sketches.of_call(call), result=sketch, **fields)


def report(*runs):
    found = Report("USD")
    for number, trace in enumerate(runs):
        analysis = Analysis(tariff)
        for entry in trace:
            analysis.add(entry)
        found.add(f"run-{number}", analysis.finish())
    return found.document()


def millionths(cost):
    return None if cost is None else Decimal(cost) * 10**6


def lines(document, kind, *keys):
    """Each line of a kind, by its tool or cause: its tokens and its cost, or else the given keys."""
    return {
        line["tool"] or line["cause"]: tuple(
            millionths(line[key]) if key in ("cost", "saves") else line[key] for key in keys or ("tokens", "cost")
        )
        for line in document["lines"]
        if line["kind"] == kind
    }


def two_results(model, *caching):
    """A task of 2,000 tokens, then results of 10,000 and 1,000 tokens, and a last step that adds nothing."""
    sizes = [(2000, []), (12_000, [("read", 40_000)]), (13_000, [("grep", 4000)]), (13_000, [])]
    caching = caching or [()] * 4
    return [step(n, *cache, model=model, results=new) for (n, new), cache in zip(sizes, caching, strict=True)]


def test_a_result_costs_the_full_rate_each_time_that_it_is_sent_again_with_no_cache():
    found = report(two_results("uncached"))

    assert lines(found, "resent_results") == {"read": (20_000, 200_000), "grep": (1000, 10_000)}
    assert (millionths(found["cost"]), millionths(found["together"]["cost"])) == (400_000, 210_000)
    assert lines(found, "missed_cache") == {}


def test_a_result_costs_the_cached_rate_and_a_cap_saves_on_its_first_reading_too():
    found = report(two_results("m", (0, 2000), (2000, 10_000), (12_000, 1000), (13_000, 0)))

    assert lines(found, "resent_results") == {"read": (20_000, 20_000), "grep": (1000, 1000)}
    # The result of `read` was written once, for 120,000, and read twice, for 20,000. A cap of 20 kB halves that.
    assert lines(found, "resent_results", "fix", "saves")["read"] == ("Set `tools.read.max_result_bytes: 20kB`", 70_000)
    assert lines(found, "resent_results", "saves")["grep"] == (None,)
    caps = {cap["max_bytes"]: millionths(cap["saves"]) for cap in found["caps"]}
    assert caps == {"20kB": 70_000, "10kB": 105_000, "5kB": 122_500}
    assert lines(found, "missed_cache") == {}


def test_a_result_that_missed_the_cache_is_in_two_lines_and_counts_once_in_the_total():
    found = report(two_results("m", (0, 2000), (2000, 10_000), (7000, 6000), (13_000, 0)))

    # The third step read half of the result and wrote the other half again.
    assert lines(found, "resent_results")["read"] == (20_000, 5000 + 60_000 + 10_000)
    assert lines(found, "missed_cache") == {"unknown": (5000, 55_000)}
    assert (found["together"]["tokens"], millionths(found["together"]["cost"])) == (21_000, 76_000)


@pytest.mark.parametrize(("growth", "tokens"), [(1400, 1300), (9000, 2000), (300, 300), (0, 0)])
def test_the_growth_of_the_prompt_measures_a_result_within_what_its_size_allows(growth, tokens):
    trace = [step(100, output=100), step(100 + growth, results=[("read", 4000)]), step(100 + growth)]

    assert report(trace)["kinds"][0]["tokens"] == tokens


@pytest.mark.parametrize("change", ["history", ""])
def test_a_result_is_not_sent_after_a_compaction_which_is_no_missed_cache(change):
    trace = [
        *(step(20_000), step(30_000, 20_000, results=[("read", 40_000)]), step(30_000, 30_000)),
        *(step(23_000, prefix_change=change), step(24_000, 23_000, results=[("grep", 4000)]), step(24_000, 24_000)),
    ]

    found = report(trace)

    assert lines(found, "resent_results") == {"read": (10_000, 10_000), "grep": (1000, 1000)}
    assert lines(found, "missed_cache") == {}


def test_masking_takes_out_the_oldest_result_and_misses_the_cache():
    trace = [
        step(2000),
        *(step(2000 + 3000 * n, 3000 * n - 1000, results=[(t, 12_000)]) for n, t in enumerate("abc", 1)),
    ]
    trace.append(step(11_000, 2000, results=[("d", 12_000)], prefix_change="history"))

    found = report(trace)

    assert lines(found, "resent_results") == {"a": (6000, 6000), "b": (6000, 33_000), "c": (3000, 30_000)}
    assert lines(found, "missed_cache", "tokens", "cost", "saves") == {"history_changed": (6000, 54_000, None)}


def test_each_conversation_has_its_own_history_and_cache():
    trace = [
        *(step(2000), step(12_000, 2000, results=[("read", 40_000)])),
        *(step(3000, agent="helper", model="other"), step(3000, 3000, agent="helper", model="other")),
        Traced("aside", 0, 0, "other", Usage(50_000)),
        step(12_000, 12_000),
    ]

    found = report(trace)

    assert [(line["name"], line["tokens"]) for line in found["lines"]] == [("read", 10_000)]
    assert (found["steps"], millionths(found["cost"])) == (5, 20_000 + 102_000 + 30_000 + 3000 + 500_000 + 12_000)


@pytest.mark.parametrize(
    ("first", "second", "cause", "saves"),
    [
        ({}, {"prefix_change": "tools"}, "tools_changed", 55_000),
        ({}, {"prefix_change": "instructions", "at": 999}, "instructions_changed", 55_000),
        ({}, {"prefix_change": "history"}, "history_changed", None),
        ({}, {"model": "other", "prefix_change": "tools"}, "model_changed", None),
        ({}, {"at": 301}, "expired", None),
        ({}, {"at": 299}, "unknown", None),
        ({"for_an_hour": 5000}, {"at": 3000}, "unknown", None),
        ({"for_an_hour": 5000}, {"at": 3601}, "expired", None),
    ],
)
def test_a_miss_costs_the_rate_paid_less_the_cached_rate_and_has_its_cause(first, second, cause, saves):
    found = report([step(5000, 0, 5000, **first), step(6000, 0, 6000, **second)])

    assert lines(found, "missed_cache", "tokens", "cost", "saves") == {cause: (5000, 5000 * (12 - 1), saves)}


@pytest.mark.parametrize("fields", [{"asks_no_cache": True}, {"model": "claude-sonnet-4"}])
def test_asking_for_a_cache_saves_the_misses_less_the_price_of_writing(fields):
    found = report([step(tokens, **fields) for tokens in (5000, 6000, 7000)])

    # With a cache the steps cost 60,000, 17,000 and 16,000 in place of 180,000, if the last one writes nothing.
    assert lines(found, "missed_cache", "tokens", "cost", "saves") == {"not_asked": (11_000, 99_000, 87_000)}


def test_a_mark_is_not_advised_alone_where_it_would_only_add_the_price_of_writing():
    changing = [step(tokens, asks_no_cache=True, prefix_change="instructions") for tokens in (5000, 6000, 7000)]
    pausing = [step(tokens, asks_no_cache=True, at=tokens) for tokens in (5000, 6000, 7000)]

    found = report(changing, pausing)

    assert lines(found, "missed_cache", "cost", "saves") == {
        "not_asked_and_changed": (99_000, 87_000),
        "not_asked": (99_000, None),
    }
    assert "alone would cost more" in lines(found, "missed_cache", "fix")["not_asked"][0]


def test_a_mark_on_the_system_prompt_alone_leaves_the_history_unasked_for():
    model = "claude-sonnet-4"
    trace = [step(3000, 0, 3000, model=model), step(9000, 3000, model=model), step(9500, 3000, model=model)]

    assert lines(report(trace), "missed_cache") == {"not_asked": (6000, 54_000)}


@pytest.mark.parametrize(
    "trace",
    [
        [step(1000), step(9000)],
        [step(4000, model="claude-opus-4-5"), step(9000, model="claude-opus-4-5")],
        [step(9000), step(9500, 8960)],
        [step(9000, model="uncached"), step(9500, model="uncached")],
        [step(9000, is_usage_estimated=True), step(9500, is_usage_estimated=True)],
        [step(9000, model="unpriced"), step(9500, model="unpriced")],
        [step(9000)],
    ],
    ids=["short", "short-for-its-model", "last-block", "no-cached-rate", "no-usage", "no-price", "first-step"],
)
def test_no_miss_is_claimed_where_no_cache_could_have_saved_or_none_can_be_seen(trace):
    assert report(trace)["lines"] == []


def test_a_model_with_no_price_gives_tokens_and_says_so():
    found = report(two_results("unpriced"))

    assert lines(found, "resent_results") == {"read": (20_000, None), "grep": (1000, None)}
    assert (found["cost"], found["caps"][0]) == (None, {"max_bytes": "20kB", "saves": None, "tokens": 15_000})
    assert [note for note in found["notes"] if "unpriced has no price" in note and "40,000 tokens" in note]


@pytest.mark.parametrize(
    ("cost", "is_fixed", "resent"), [("0.06", False, 50_000), ("9", True, 100_000), ("0", True, 0)]
)
def test_the_rates_follow_a_discount_but_not_a_fee(cost, is_fixed, resent):
    trace = [*two_results("uncached")[:2], step(12_000, model="uncached", cost=cost, is_cost_fixed=is_fixed)]

    assert lines(report(trace), "resent_results") == {"read": (10_000, resent)}


def calling(*replies, pause=0):
    """Steps of 100, 200, 300... tokens. An empty reply is a final answer."""
    answer = [used("", "Done.", None)]
    return [step(100 * n, calls=calls or answer, at=pause * n) for n, calls in enumerate(replies, 1)]


def test_a_loop_is_in_both_the_repeats_and_the_steps_after_progress_but_its_answer_is_in_neither():
    same = [used("read", "a", PAGE)]
    found = report(calling(same, same, same, [used("run", "b", "error: no such target", failed=True)], []))

    assert lines(found, "repeated_calls", "count", "cost", "estimated") == {"read": (2, 5000, False)}
    assert lines(found, "after_last_progress", "count", "cost") == {None: (3, 9000)}
    assert millionths(found["together"]["cost"]) == 9000


def test_a_step_is_shared_among_its_repeats_and_is_not_blamed_if_it_also_made_progress():
    read, grep = used("read", "a", PAGE), used("grep", "b", PAGE + "hit")
    found = report(calling([read, grep], [read, grep], [read, used("list", "c", PAGE + "more")], []))

    assert lines(found, "repeated_calls") == {"read": (100, 1000), "grep": (100, 1000)}
    assert lines(found, "after_last_progress") == {}


@pytest.mark.parametrize(
    "trace",
    [
        calling(*[[used("status", "job", "still running")]] * 4, [], pause=30),
        calling(*[[used("status", "job", "still running", exempt=True)]] * 4, []),
        calling([used("read", "a", PAGE)], [used("run", "b", "error: no such target", failed=True)], []),
        calling([used("read", "a", PAGE)], [used("drop", "b", None, refused="budget_exceeded")], []),
        calling([used("read", "a", PAGE)], [used("submit", "b", None)]),
    ],
    ids=["poll", "repeatable", "one-setback", "banned-call", "no-last-result"],
)
def test_a_healthy_run_has_no_repeats_and_no_steps_after_its_progress(trace):
    assert report(trace)["lines"] == []


def test_a_check_after_progress_is_not_blamed_but_a_second_one_is():
    check = [used("test", "all", PAGE)]
    edits = [[used("edit", name, f"{name} was saved")] for name in ("parser", "lexer")]
    checked = [check, edits[0], check, edits[1], check]

    assert report(calling(*checked, []))["lines"] == []
    found = report(calling(*checked, check, []))
    assert lines(found, "repeated_calls") == {"test": (600, 6000)}
    assert lines(found, "after_last_progress") == {None: (600, 6000)}


def test_repeats_in_steps_with_no_tokens_are_printed():
    same = [used("read", "a", PAGE)]

    printed = "\n".join(waste_text.lines(report([step(0, calls=same), step(0, calls=same)])))

    assert "0 tokens  1 call" in printed


def test_many_tools_share_a_line_and_a_line_names_its_dearest_runs():
    def run(size):
        results = [(f"tool-{number}", size) for number in range(12)]
        return [step(10), step(10 + 3 * size, results=results), step(10 + 3 * size, model="uncached")]

    *own, others = report(*(run(size) for size in range(4, 60, 4)))["lines"]

    assert (len(own), others["name"], others["count"]) == (10, "(others)", 28)
    assert [(each["id"], each["tokens"]) for each in others["runs"]] == [
        (f"run-{n}", 2 * n + 2) for n in range(13, 3, -1)
    ]


@st.composite
def any_step(draw):
    tokens = draw(st.integers(0, 40_000))
    read = draw(st.integers(0, tokens))
    return step(
        tokens,
        read,
        draw(st.integers(0, tokens - read)),
        draw(st.integers(0, 3000)),
        draw(st.sampled_from(["m", "m", "claude-sonnet-4", "uncached", "unpriced"])),
        results=draw(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 90_000)), max_size=2)),
        prefix_change=draw(st.sampled_from(["", "", "tools", "history"])),
        calls=[used("a", draw(st.sampled_from("xy")), PAGE)],
    )


@settings(max_examples=60)
@given(st.lists(any_step(), min_size=2, max_size=8))
def test_no_line_is_above_the_total_and_the_total_is_not_above_the_bill(trace):
    found = report(trace)

    spent, together = (millionths(each["cost"]) or 0 for each in (found, found["together"]))
    costs = [millionths(kind["cost"]) or 0 for kind in found["kinds"]]
    rounding = Decimal("0.01")
    assert min(costs) >= 0
    assert max(costs) - rounding <= together <= min(spent, sum(costs)) + rounding
    assert all((millionths(cap["saves"]) or 0) <= spent for cap in found["caps"])
