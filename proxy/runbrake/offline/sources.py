"""Finds the recordings in files and directories, and tells each file's format from its content."""

import os
import re
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from runbrake.config.policy import Policy
from runbrake.core.faults import Fault
from runbrake.formats.documents import Json, as_object, as_objects, as_text
from runbrake.offline import files, recordings
from runbrake.offline.logs import atif, calls
from runbrake.offline.logs.claude_code import ClaudeCode, folder_of_sub_agents
from runbrake.offline.logs.codex import Codex
from runbrake.offline.logs.litellm import LiteLlm
from runbrake.offline.logs.otel import OpenTelemetry
from runbrake.offline.logs.reader import Reader, Remark, Run
from runbrake.offline.recordings import Recording

_READERS: tuple[type[Reader], ...] = (ClaudeCode, Codex, LiteLlm, OpenTelemetry)
_FORMATS = "runs with `messages`, exports, ATIF, and the logs of Claude Code, Codex, LiteLLM and OpenTelemetry"
_JSON_FILE = re.compile(r"\.(?:json|jsonl|ndjson)(?:\.record|\.[0-9]+)?(?:\.gz|\.zst)?$", re.IGNORECASE)
_MAX_LEADING = 1000
"""A file is refused if none of its first so many documents has a known format."""
_MAX_KEYS_SHOWN = 8
_KEYS_OF_A_REQUEST = frozenset(("stream", "max_tokens", "max_completion_tokens", "temperature", "tool_choice"))
_ANY_POLICY = Policy(name="any")


class Source(NamedTuple):
    name: str
    is_named: bool
    """The user named this very file. One that was only found may be of any other kind."""


class Found(NamedTuple):
    place: str
    recording: Recording


class Problem(NamedTuple):
    place: str
    text: str
    spoils_the_file: bool = False


def sources_in(names: Sequence[str]) -> list[Source]:
    """List the named files, the JSON files below the named directories, and the logs of a session's sub-agents."""
    named = {os.path.realpath(name) for name in names}
    sources = []
    found: dict[str, Source] = {}
    for name in names:
        folder = Path(name)
        if name == "-" or not os.path.isdir(name):
            sources.append(Source(name, is_named=True))
            folder = folder_of_sub_agents(folder)
        for path in _json_files_below(folder):
            real = os.path.realpath(path)
            if real not in named and real not in found:
                found[real] = Source(path, is_named=False)
                sources.append(found[real])
    return sources


def _json_files_below(folder: Path) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders.sort()
        for name in sorted(filter(_JSON_FILE.search, names)):
            path = os.path.join(parent, name)
            # Claude Code describes each sub-agent in such a file.
            if os.path.isfile(path) and not name.endswith(".meta.json"):
                yield path


class Gatherer:
    """Reads some files. A run in one document is yielded at once, and the runs of logs after the last file."""

    def __init__(self, dollar: Decimal | None, on_bytes: Callable[[int], object]) -> None:
        self._dollar = dollar
        self._on_bytes = on_bytes
        self._readers: dict[type[Reader], Reader] = {}
        self._passed_over = 0
        self._first_passed_over = ""
        self._first_request = ""

    def read(self, sources: Sequence[Source]) -> Iterator[Found | Problem | Remark]:
        try:
            for source in sources:
                yield from self._read_file(source)
            for reader in self._readers.values():
                for run in reader.runs():
                    if isinstance(run, Remark):
                        yield run
                    else:
                        yield Found(run.name, self._recording(run))
        except sqlite3.OperationalError as error:
            yield Problem("TMPDIR", f"cannot keep the logs in a temporary file: {error}", spoils_the_file=True)
        if self._passed_over:
            yield Remark(f"files that are no recordings: {self._passed_over:,}, such as {self._first_passed_over}")
        if self._first_request:
            yield Remark(
                f"{self._first_request} looks like one request and not a whole run, but each such line was read as a "
                "run. For a log of requests these figures are wrong"
            )

    def _read_file(self, source: Source) -> Iterator[Found | Problem]:
        lines = files.read(source.name, self._on_bytes)
        leading: list[files.Line] = []
        is_known = False
        for line in islice(lines, _MAX_LEADING):
            leading.append(line)
            is_known = not _objection_to(line)
            if is_known:
                break
        if not is_known:
            yield from self._refuse(source, leading)
            return

        kind = _reader_of(leading[-1].document)
        for part in (leading, lines):
            for line in part:
                yield from self._read_line(line, source.name, kind)

    def _read_line(self, line: files.Line, file: str, kind_of_file: type[Reader] | None) -> Iterator[Found | Problem]:
        if line.problem:
            yield Problem(line.place, line.problem, line.is_last)
            return
        document = line.document
        kind = _reader_of(document)
        try:
            if kind:
                self._reader(kind).add(document, file)
            elif atif.recognises(document):
                yield Found(line.place, self._recording(atif.run(document, line.place)))
            elif _is_a_run(document):
                if _may_be_a_request(document):
                    self._first_request = self._first_request or line.place
                yield Found(line.place, recordings.of_document(document, line.place))
            elif kind_of_file and kind_of_file.has_other_lines:
                self._reader(kind_of_file).add(document, file)
            else:
                yield Problem(line.place, f"this is no recording: it has {_shape_of(document)}")
        except Fault as fault:
            yield Problem(line.place, fault.problem)
        except RecursionError:
            yield Problem(line.place, "it is nested too deeply")

    def _recording(self, run: Run) -> Recording:
        return calls.recording(run.name, run.calls, self._dollar)._replace(is_chat=run.is_chat)

    def _reader(self, kind: type[Reader]) -> Reader:
        if kind not in self._readers:
            self._readers[kind] = kind()
        return self._readers[kind]

    def _refuse(self, source: Source, lines: list[files.Line]) -> Iterator[Problem]:
        """Say once what is wrong with a file in which nothing has a known format."""
        if lines and lines[-1].is_last and (source.is_named or not os.access(source.name, os.R_OK)):
            yield Problem(lines[-1].place, lines[-1].problem, spoils_the_file=True)
        elif not source.is_named:
            self._passed_over += 1
            self._first_passed_over = self._first_passed_over or source.name
        elif not lines:
            yield Problem(source.name, "this file is empty", spoils_the_file=True)
        else:
            first = next((line for line in lines if not line.problem), lines[0])
            text = f"this file is in no known format ({_objection_to(first)}); runbrake reads {_FORMATS}"
            yield Problem(first.place, text, spoils_the_file=True)


def _reader_of(document: Json) -> type[Reader] | None:
    return next((kind for kind in _READERS if kind.recognises(document)), None)


def _objection_to(line: files.Line) -> str:
    """Say why a document is in no known format, or return "" if it is in one.

    Many formats have `messages` of their own kind, so a run must be read to tell.
    """
    document = line.document
    if line.problem or _reader_of(document):
        return line.problem
    try:
        if atif.recognises(document):
            atif.run(document, line.place)
        elif _is_a_run(document):
            list(recordings.steps_of(document, _ANY_POLICY))
        else:
            return f"it has {_shape_of(document)}"
    except Fault as fault:
        return fault.problem
    except RecursionError:
        return "it is nested too deeply"
    return ""


def _is_a_run(document: Json) -> bool:
    if "trace" in document and not isinstance(document["trace"], dict):
        return True
    return "messages" in document and not _is_one_call(document)


def _may_be_a_request(document: Json) -> bool:
    """A run that was cut off may look just like a request, so this earns only a warning."""
    if "id" in document or _KEYS_OF_A_REQUEST.isdisjoint(document):
        return False
    return not _ends_with_a_reply(document)


def _ends_with_a_reply(document: Json) -> bool:
    return any(map(_is_a_reply, as_objects(document.get("messages"))[-1:]))


def _is_one_call(document: Json) -> bool:
    """Messages with a reply beside them are one call out of some gateway's log, and only look like a run."""
    if as_objects(document.get("choices")) or "choices" in as_object(document.get("response")):
        return True
    # A run may repeat its answer beside its messages, but those of a request end before the answer.
    if _ends_with_a_reply(document):
        return False
    if document.get("response") or document.get("completion"):
        return True
    return any(_is_a_reply(as_object(value)) for value in document.values())


def _is_a_reply(value: Json) -> bool:
    return "choices" in value or as_text(value.get("role")).strip().lower() == "assistant"


def _shape_of(document: Json) -> str:
    if not document:
        return "no keys"
    keys = [f"`{key[:40]}`" for key in list(document)[:_MAX_KEYS_SHOWN]]
    return f"the keys {', '.join(keys)}"
