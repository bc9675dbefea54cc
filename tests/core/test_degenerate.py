"""What counts as a reply that has degenerated, and what only looks like one."""

import base64
import json
import random
import struct
import zlib

import pytest

from runbrake.core.loops.degenerate import LIMITS, LONGEST_PASSAGE, ROW_ALLOWANCE, STRIDE, Watch

SIZE = 200_000
WORDS = ["".join(random.Random(n).choices("etaoinshrdlu", k=2 + n % 7)) for n in range(500)]


def prose(size, seed=0):
    return " ".join(random.Random(seed).choices(WORDS, k=size // 3))[:size]


def endless(passage):
    return passage * (SIZE // len(passage))


def lines(line):
    return "".join(line(n) + "\n" for n in range(SIZE // len(line(0))))


def blanks(alphabet):
    return "".join(random.Random(1).choices(alphabet, k=SIZE // 3))


def spaced(passages, spaces):
    choose = random.Random(3).choice
    return "".join(each + choose(spaces) for _ in range(SIZE // len("".join(passages))) for each in passages)


def encoded(pixel, encode=base64.b64encode):
    return encode(b"BM" + pixel * (SIZE // len(pixel))).decode()


def found_in(text, preset="balanced", step=SIZE * 10):
    watch = Watch(preset)
    for at in range(0, len(text), step):
        watch.add("text", text[at : at + step])
    return watch.found


def escaped(text):
    return json.dumps({"content": text})


DEGENERATE = {
    "spaces": endless(" "),
    "line breaks": endless("\n"),
    "whitespace in no order": blanks(" \n\t\r"),
    "wide and hard spaces": blanks("\u3000\u00a0\u200b\n"),
    "a word": endless("again "),
    "a word of one letter": endless("I "),
    "a word with no space": endless("word"),
    "a word a line": endless("Done\n"),
    "a word and a comma": endless("very, "),
    "a mark": endless("!"),
    "a rule": endless("-"),
    "an emoji": endless("🙂"),
    "a sentence": endless("Let me check the file once more, just to be sure.\n\n"),
    "Chinese": endless("我需要再检查一下这个文件。"),
    "one character": endless("的"),
    "Russian": endless("Проверю ещё раз. "),
    "code": endless("def check(a, b):\n    return run(a, b)\n\n"),
    "3 kB": endless(prose(3001)),
    "a passage with a refrain": endless("Try it again. " * 250 + "No.\n"),
    "a passage that is mostly blank": endless(" " * 3000 + "Wait."),
    "uneven gaps between copies": spaced(["Let me check line 7 once more."], [" ", "  ", "\n", "\r\n\r\n", "\t"]),
    "uneven gaps between words": spaced(prose(600).split(), [" "] * 9 + ["  ", "\n"]),
    "a fence a line": endless("```\n"),
    "a brace a line": endless("}\n"),
}

HEALTHY = {
    "prose": prose(SIZE),
    "Chinese": "".join(random.Random(2).choices("的一是不了人我在有他这中大来上。", k=SIZE // 3)),
    "a table": lines(lambda n: f"| {n} | pending | not assigned | 0.00 |"),
    "a table with equal rows": "| pending | not assigned | 0.00 |\n" * 2000,
    "equal records": json.dumps([{"state": "empty", "count": 0}] * 2000),
    "equal records, indented": json.dumps([{"state": "empty", "count": 0}] * 1500, indent=2),
    "equal records in YAML": "- state: empty\n  owner: nobody\n" * 2000,
    "equal rows in HTML": "<tr>\n  <td>empty</td>\n  <td>0</td>\n</tr>\n" * 1500,
    "equal rows in SQL": "INSERT INTO seats VALUES (NULL, 'free', 0);\n" * 1500,
    "equal rows in columns": "pending    unassigned    0.00\n" * 1500,
    "two rows in turn": "| a | open |\n| b | shut |\n" * 2000,
    "a drawing in one mark": blanks(["#", " ", "  #"] * 9 + ["#\n"]),
    "an empty table": endless("|   |   | n/a | - |\n"),
    "a CSV of zeros": endless("0,0,0.0,-1,1e-05\n"),
    "zeros on one line": endless("0 "),
    "a matrix": json.dumps([[0] * 200] * 300),
    "an indented matrix": json.dumps([[None, False] * 50] * 200, indent=2),
    "a grid": endless("#" + "." * 78 + "#\n"),
    "a grid of letters": endless("W O O X O O W\n"),
    "a grid of squares": endless("⬜⬛" * 10 + "\n"),
    "generated code": lines(lambda n: f"    def field_{n}(self):\n        return self._get({n})\n"),
    "an array of bytes": endless("0x00, 0xff, "),
    "escaped bytes": endless("\\x00\\xff"),
    "zero bytes": endless("\0"),
    "SVG": lines(lambda n: f'<rect x="{n % 100}" y="{n // 100}" width="1" height="1" fill="#fff"/>'),
    "a black image": encoded(b"\0"),
    "a white image": encoded(b"\xff"),
    "a white image in a URL": encoded(b"\xff", base64.urlsafe_b64encode),
    "a grey image": encoded(b"\xcc"),
    "a red image": encoded(b"\xff\0\0\xff"),
    "a red image in lines": encoded(b"\xff\0\0", base64.encodebytes),
    "a blank PNG": base64.b64encode(struct.pack(">I", 13) + zlib.compress(bytes(40_000_000), 1)).decode(),
    "hex": endless("ff00ff"),
    "a hex dump": lines(lambda n: f"{n * 16:08x}  {'00 ' * 16} |................|"),
    "a hex dump with no offsets": endless("ff ff ff ff de ad be ef\n"),
    "deep indentation": "".join(" " * depth + "}\n" for depth in range(800)),
    "padded columns": lines(lambda n: f"{n:<900}{'ok':>900}"),
    "a sparse plot": "".join(" " * n + "*" + " " * (400 - n) + "\n" for n in range(400)),
    "a log": lines(lambda n: f"INFO retrying the connection to the database, attempt {n}"),
    "a refrain": "".join(f"{prose(120, n)}\n" + "Row, row, row your boat\n" * 4 for n in range(500)),
    "a line 100 times": (prose(200) + "\n") * 100,
    "a file five times": prose(6000) * 5,
    "bouts that end": "".join("again " * 3000 + prose(100, n) + " " * 18_000 + "." for n in range(5)),
}


@pytest.mark.parametrize("form", [str, escaped])
@pytest.mark.parametrize("case", DEGENERATE)
def test_whitespace_or_one_passage_is_found_soon_after_the_limit(case, form):
    found = found_in(form(prose(5000) + DEGENERATE[case]))

    assert found
    assert LIMITS["balanced"] <= found.used < 2 * LIMITS["balanced"] + STRIDE


@pytest.mark.parametrize("form", [str, escaped])
@pytest.mark.parametrize("case", HEALTHY)
def test_tables_code_and_data_pass_even_the_strictest_preset(case, form):
    assert found_in(form(HEALTHY[case]), "strict") is None


@pytest.mark.parametrize("case", ["whitespace in no order", "Chinese", "3 kB", "uneven gaps between copies"])
def test_the_verdict_does_not_depend_on_how_the_text_is_split(case):
    text = escaped(prose(777) + DEGENERATE[case])[:60_000]

    assert {found_in(text, step=step) for step in (1, 7, STRIDE - 1, STRIDE, 50_000)} == {found_in(text)} != {None}


@pytest.mark.parametrize("case", ["a grid of squares", "escaped bytes", "a red image in lines", "a word a line"])
def test_the_verdict_does_not_depend_on_where_the_passage_begins(case):
    text = escaped(escaped((HEALTHY | DEGENERATE)[case]))[:45_000]

    assert {bool(found_in("x" * shift + text)) for shift in range(15)} == {case in DEGENERATE}


@pytest.mark.parametrize("preset", LIMITS)
def test_each_preset_has_its_limit_and_the_reason_quotes_no_text(preset):
    found = found_in(endless("secret "), preset)

    assert found.limit == LIMITS[preset]
    assert found.reason.endswith(
        f"kB of its text was one passage of about 7 bytes, {1 + found.used // 7:,} times in a row"
    )
    assert found_in("secret " * (LIMITS[preset] // 7 - 1), preset) is None


@pytest.mark.parametrize("passage", ["| pending | 0 |\n", '{"query": "the same\\nthing"}'])
def test_equal_rows_and_equal_calls_get_more_room_but_not_all(passage):
    assert found_in(endless(passage)).limit == ROW_ALLOWANCE * LIMITS["balanced"]


def test_the_longest_passage_is_found():
    assert f"{LONGEST_PASSAGE:,} bytes, 8 times" in found_in(endless(prose(LONGEST_PASSAGE))).reason


def test_one_part_does_not_hide_another():
    watch = Watch("balanced")
    for n in range(7000):
        watch.add("thinking", "again ")
        watch.add("text", f"{n} ")

    assert "of its thinking" in watch.found.reason
