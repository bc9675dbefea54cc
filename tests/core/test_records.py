"""Events that come after format 1 are stored so that older releases refuse no more runs than they must."""

import json
from itertools import product

import msgspec
import pytest

from runbrake.core import events as ev
from runbrake.core.faults import Fault
from runbrake.core.loops import sketches
from runbrake.core.records import CODEC, Codec, cleaned, lowest_format
from runbrake.core.types import Call, Outcome, Usage

FORMAT_1_TAGS = """
    opened step_admitted lease_renewed step_settled overshot answered critiqued witnessed shadowed graded reported
    transcribed resumed replied call_granted call_refused call_claimed hold_charged call_settled results_seen
    grants_released history_edited chained inserted amended turn_delivered truncated user_spoke announced stopped lifted
    closed
"""


class Remarked(ev.Event, frozen=True, tag="test_remarked"):
    skippable = True
    text: str


class Waved(ev.Event, frozen=True, tag="test_waved"):
    skippable = True


class Halted(ev.Event, frozen=True, tag="test_halted"):
    min_format = CODEC.formats[-1] + 1


class FirstRecord(msgspec.Struct):
    """A record as the first release reads and writes it, with the two event types that these tests use."""

    format: int
    at: float
    events: list[ev.Opened | ev.Closed]
    revision: str = ""


NEXT = Codec([*ev.EVENT_TYPES, Remarked])
LATEST = Codec([*ev.EVENT_TYPES, Remarked, Waved, Halted])
OPENED, CLOSED = ev.Opened("p", {"team": "é"}), ev.Closed()


def test_each_event_since_the_first_format_says_what_older_releases_do_with_it():
    unmarked = [kind for kind in ev.EVENT_TYPES if not kind.skippable and kind.min_format == 1]

    assert sorted(kind.__struct_config__.tag for kind in unmarked) == sorted(FORMAT_1_TAGS.split())


@pytest.mark.parametrize("codec", [CODEC, LATEST])
def test_a_record_of_first_format_events_is_written_as_it_always_was(codec):
    assert codec.encode(1.5, [OPENED, CLOSED], "").decode() == (
        '{"format":1,"at":1.5,"events":[{"type":"opened","policy":"p","labels":{"team":"é"}},{"type":"closed"}],'
        '"revision":""}'
    )


def test_each_release_reads_the_skippable_events_that_it_knows_in_their_places():
    for events in product([OPENED, CLOSED, Remarked("a"), Remarked("b"), Waved()], repeat=4):
        data = LATEST.encode(1.5, events, "r")
        first = [event for event in events if event in (OPENED, CLOSED)]

        assert LATEST.decode(data) == ev.Record(1, 1.5, list(events), "r")
        assert NEXT.decode(data).events == [event for event in events if event != Waved()]
        assert CODEC.decode(data).events == first
        assert msgspec.json.decode(data, type=FirstRecord) == FirstRecord(1, 1.5, first, "r")


def test_an_event_that_must_not_be_skipped_raises_the_format_of_its_own_record_alone():
    halted, plain = LATEST.encode(1, [OPENED, Halted(), Waved()], ""), LATEST.encode(2, [CLOSED], "")

    assert LATEST.decode(halted) == ev.Record(Halted.min_format, 1, [OPENED, Halted(), Waved()])
    assert CODEC.decode(plain) == ev.Record(1, 2, [CLOSED])
    with pytest.raises(Fault, match="a later runbrake"):
        CODEC.decode(halted)


def test_an_export_needs_the_highest_format_among_its_records():
    halted, plain = (LATEST.decode(LATEST.encode(1, events, "")) for events in ([Halted()], [OPENED, Waved()]))

    assert (lowest_format([plain]), lowest_format([plain, halted, plain])) == (1, Halted.min_format)
    assert list(LATEST.formats) == [*CODEC.formats, Halted.min_format]


@pytest.mark.parametrize(
    "fields",
    [
        {"format": Halted.min_format},
        {"events": [{"type": "test_halted"}]},
        {"extra": [[0, {"type": "test_remarked", "text": 5}]]},
        {"extra": [[0, {}]]},
        {"extra": "text"},
    ],
)
def test_a_record_that_cannot_be_understood_is_refused(fields):
    with pytest.raises(Fault, match="damaged"):
        NEXT.decode(json.dumps({"format": 1, "at": 1, "events": []} | fields).encode())


def test_cleaning_reaches_text_at_any_depth_and_changes_nothing_else():
    def events(text):
        sketch = sketches.of_call(Call("id", "read", '{"path":"some words"}'))
        return [
            ev.Opened(text, {text: text}),
            ev.StepSettled("s", Usage(3, 4), model=text, marks=(text,)),
            ev.CallGranted("g", tool=text, fingerprint="f", sketch=sketch),
            ev.HistoryEdited(ev.Anchor(text, "", 0), 2, observations={1: text}),
            ev.Witnessed("r", "", (ev.CriticPart("user", text),)),
            ev.Stopped(Outcome.KILLED, 1.5, text, text),
        ]

    assert [cleaned(event) for event in events("é😀\ud83d")] == events("é😀?")
