"""What the reader of each format of log does."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from runbrake.formats.documents import Json
from runbrake.offline.logs.calls import LoggedCall
from runbrake.offline.logs.spool import Spool


class Run(NamedTuple):
    name: str
    calls: list[LoggedCall]
    is_chat: bool = False


class Remark(NamedTuple):
    """Something that the user must know about what was read, which is about no one line."""

    text: str


class Reader(ABC):
    """Gathers the runs in all the files of one format."""

    has_other_lines: ClassVar[bool] = False
    """Its files also have lines that it does not recognise, and new releases add more."""

    @staticmethod
    @abstractmethod
    def recognises(document: Json) -> bool:
        """Say whether only this format has such a document."""

    @abstractmethod
    def add(self, document: Json, file: str) -> None:
        """Take in the next document, or raise a Fault."""

    @abstractmethod
    def runs(self) -> Iterator[Run | Remark]:
        """Yield the runs, once all files have been read."""


class SessionReader(Reader):
    """The reader of a log that one agent writes as it goes. A sub-agent's file names its parent's session."""

    has_other_lines = True

    def __init__(self) -> None:
        self._calls = Spool[LoggedCall]()
        self._file = ""

    def add(self, document: Json, file: str) -> None:
        if file != self._file:
            self._end_file()
            self._file = file
        self._add_line(document)

    def runs(self) -> Iterator[Run | Remark]:
        self._end_file()
        for name, calls in self._calls.groups():
            main_steps = [call for call in calls if call.is_main and call.is_step]
            yield Run(name, calls, is_chat=any(call.is_final for call in main_steps[:-1]))
        self._calls.close()

    @abstractmethod
    def _add_line(self, line: Json) -> None: ...

    @abstractmethod
    def _end_file(self) -> None:
        """Put the calls that are still open into the spool, and forget the file."""
