"""`python -m bench.degenerate [FILE...]`: what the watch on replies costs, and what it finds in recorded runs."""

import gzip
import json
import sys
import time
from collections import Counter

from bench import model, workloads
from runbrake.core.loops.degenerate import LIMITS, Watch
from runbrake.formats.chat.stream import ChatSplicer
from runbrake.formats.splicer import StreamRules

ROUNDS = 300
TEXTS = {
    "prose": workloads.text(1_000_000),
    "an encoded blank image": "A" * 1_000_000,
    "a run with one flaw in each 9 kB": ("A" * 9000 + "B") * 111,
    "whitespace that is never quite too long": (" \\n" * 6000 + ".") * 55,
}


def seconds_for_a_stream(is_watched):
    listener = Watch("balanced").add if is_watched else None
    splicer = ChatSplicer(StreamRules(lambda _: True, strict=True, listener=listener), wants_usage=True)
    began = time.thread_time()
    for chunk in model.WORDS:
        splicer.read(chunk)
    return time.thread_time() - began


def seconds_for(text):
    began = time.thread_time()
    Watch("lenient").add("text", text)
    return time.thread_time() - began


def texts_in(path):
    with gzip.open(path) if path.endswith(".gz") else open(path, "rb") as lines:
        for line in lines:
            for message in json.loads(line)["messages"]:
                if isinstance(message.get("content"), str) and message["content"]:
                    yield message["role"], message["content"]
                for call in message.get("tool_calls") or ():
                    yield "arguments", call["function"]["arguments"]


def main(paths):
    pairs = [(seconds_for_a_stream(False), seconds_for_a_stream(True)) for _ in range(ROUNDS)]
    plain, watched = (min(each) * 1000 for each in zip(*pairs, strict=True))
    print(f"{model.CHUNKS} chunks through the splicer: {plain:.2f} ms, and {watched:.2f} ms with the watch")
    for name, text in TEXTS.items():
        print(f"1 MB of {name}: {min(seconds_for(text) for _ in range(5)) * 1000:.1f} ms")

    read, long, cut = Counter(), Counter(), Counter()
    for path in paths:
        for kind, text in texts_in(path):
            watch = Watch("strict")
            watch.add("text", text)
            read[kind] += 1
            long[kind] += watch.written >= LIMITS["strict"]
            cut[kind] += bool(watch.found)
    for kind in read:
        print(f"{kind}: {read[kind]} texts, {long[kind]} long enough to be cut, {cut[kind]} cut under strict")


if __name__ == "__main__":
    main(sys.argv[1:])
