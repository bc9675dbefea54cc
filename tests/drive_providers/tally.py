"""Counts what was checked and what differed, for each format."""

from collections import Counter, defaultdict

_EXAMPLES = 3


class Tally:
    def __init__(self):
        self.counts = defaultdict(Counter)
        self.differences = defaultdict(list)
        """The calls that differ, by kind. Any of these fails the run."""
        self.remarks = defaultdict(list)
        """What a reader must judge, such as a refusal that the docs may name."""

    def count(self, call, what):
        self.counts[what][call.format] += 1

    def check(self, call, what, got, expected):
        """Compare two values, unless the recording is unsure of the right one."""
        if expected is None:
            return
        self.count(call, f"{what}: compared")
        if got != expected:
            self.count(call, f"{what}: differ")
            self.differ(call, what, _contrast(got, expected))

    def differ(self, call, kind, detail=""):
        self.differences[f"{call.format}: {kind}"].append(f"{call.name} {detail}")

    def remark(self, call, kind, detail=""):
        self.remarks[f"{call.format}: {kind}"].append(f"{call.name} {detail}")

    def lines(self, lists_all):
        formats = sorted({format for row in self.counts.values() for format in row})
        yield f"{'':32}" + "".join(f"{each:>10}" for each in (*formats, "all"))
        for what, row in sorted(self.counts.items()):
            yield f"{what:32}" + "".join(f"{count:10}" for count in (*(row[each] for each in formats), row.total()))
        for title, kinds in (("DIFFERS", self.differences), ("note", self.remarks)):
            for kind, calls in sorted(kinds.items()):
                yield f"{title} {kind} ({len(calls)})"
                yield from (f"    {call}" for call in calls[: None if lists_all else _EXAMPLES])


def _contrast(got, expected):
    if isinstance(got, bytes):
        at = next((at for at, pair in enumerate(zip(got, expected, strict=False)) if pair[0] != pair[1]), len(got))
        got, expected = (each[max(0, at - 30) : at + 90] for each in (got, expected))
    return f"got {got!r}, recorded {expected!r}"
