"""Shortens a tool's result, and leaves a mark that says so.

The rules are stored and the result is not, so these functions run again on every later request. What they return for
a given text must never change.
"""

import json
import re
from itertools import groupby

import jmespath
from jmespath.exceptions import JMESPathError

from runbrake.config.policy import Policy
from runbrake.core.events import Cleaning
from runbrake.formats.documents import as_object, loads

_PYTHON_FRAME = re.compile(r'\s+(?:\| +)?File ".*", line \d+')
_OTHER_FRAME = re.compile(r"\s+at \S.*(?:\)|:\d+|:line \d+)\s*$|\s+from \S+:\d+|#\d+ \S+\(\d+\): |\s+\.\.\. \d+ more")
_GO_PLACE = re.compile(r"\t\S+\.go:\d+")
_OBJECT = re.compile(r"\s*\{")
_decode = json.JSONDecoder().raw_decode
_LONGEST_FRAME = 1000
_MARK_BYTES = 100


def rules_for(policy: Policy, tool: str, failed: bool) -> Cleaning | None:
    rule = policy.tool(tool)
    if not (rule.cleans and policy.edit_history):
        return None
    return Cleaning(rule.max_result_bytes, None if failed else rule.keep, rule.cut_stack_traces)


def cleaned(text: str, rules: Cleaning) -> str:
    """A second cleaning changes nothing, so a result may pass both a tool endpoint and a model request."""
    mark = ""
    if rules.keep and (picked := _picked(text, rules.keep)) is not None:
        text, mark = picked, "\n[runbrake] only some fields of this result are shown."
    if rules.traces:
        text = _without_traces(text)
    return _cut(text + mark, rules.max_bytes) if rules.max_bytes else text + mark


def as_read(policy: Policy, tool: str, text: str) -> str:
    """A result that is quoted again must show no more than the model was allowed to read."""
    return cleaned(text, rules) if (rules := rules_for(policy, tool, False)) else text


def _picked(text: str, expression: str) -> str | None:
    """None if nothing fits, or for an error: the model must then read the result as it came."""
    try:
        document = _parse(text)
        found = None if as_object(document).get("error") else jmespath.search(expression, document)
        return None if _is_blank(found) or found == document else _dump(found)
    except (ValueError, TypeError, ArithmeticError, JMESPathError, RecursionError):
        return None


def _parse(text: str) -> object:
    """Several objects in a row are a list, which is how MCP servers and JSON Lines send one."""
    try:
        return loads(text)
    except ValueError:
        items, end = [], 0
        while start := _OBJECT.match(text, end):
            item, end = _decode(text, start.end() - 1)
            items.append(item)
        if not items or text[end:].strip():
            raise
        return items


def _is_blank(value: object) -> bool:
    parts = list(value.values()) if isinstance(value, dict) else value
    return value is None or (isinstance(parts, list) and bool(parts) and all(map(_is_blank, parts)))


def _dump(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _without_traces(text: str) -> str:
    def within(value: object) -> object:
        if isinstance(value, dict):
            return {key: within(part) for key, part in value.items()}
        if isinstance(value, list):
            return [within(part) for part in value]
        return _shorten_traces(value) if isinstance(value, str) else value

    try:
        document = loads(text)
        return text if (shortened := within(document)) == document else _dump(shortened)
    except (ValueError, RecursionError):
        return _shorten_traces(text)


def _shorten_traces(text: str) -> str:
    """Every message stays, with the one frame that raised it: Python prints that last, and other languages first."""
    lines: list[str] = []
    for kind, run in groupby(_pieces(text.split("\n")), key=lambda piece: piece[0]):
        pieces = [piece for _, piece in run]
        if kind and len(pieces) > 2:
            mark = [f"  [runbrake] {len(pieces) - 1} stack frames were cut."]
            pieces = [mark, pieces[-1]] if kind == "python" else [pieces[0], mark]
        lines += (line for piece in pieces for line in piece)
    return "\n".join(lines)


def _pieces(lines: list[str]) -> list[tuple[str, list[str]]]:
    """Each frame with its kind and its lines, and each other line with no kind."""
    pieces: list[tuple[str, list[str]]] = []
    for line in lines:
        start, (kind, last) = line[:_LONGEST_FRAME], pieces[-1] if pieces else ("", [])
        if _PYTHON_FRAME.match(start):
            pieces.append(("python", [line]))
        elif kind == "python" and _indent(line) > _indent(last[0]):
            last.append(line)
        elif _GO_PLACE.match(start) and last and not kind:
            pieces[-1] = "other", [*last, line]
        else:
            pieces.append(("other" if _OTHER_FRAME.match(start) else "", [line]))
    return pieces


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" |"))


def _cut(text: str, most: int) -> str:
    """The start and the end stay, since a command's verdict comes last."""
    data = text.encode("utf-8", "replace")
    if len(data) <= most:
        return text
    tail = (most - _MARK_BYTES) // 4
    head = most - _MARK_BYTES - tail
    mark = f"\n[runbrake] {len(data) - head - tail} of this result's {len(data)} bytes were cut here.\n"
    return data[:head].decode("utf-8", "ignore") + mark + data[-tail:].decode("utf-8", "ignore")
