"""YAML as a tree of text, mappings and lists, in which every part knows its line."""

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import yaml

MAX_NODES = 100_000  # after aliases are expanded
MAX_DEPTH = 32
_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"


class Place(NamedTuple):
    file: str
    line: int


class Mistake(NamedTuple):
    place: Place
    message: str

    def __str__(self) -> str:
        return f"{self.place.file}:{self.place.line}: {self.message}"


@dataclass
class Node:
    """A mapping's entry stands at its key's line. An empty value is None."""

    place: Place
    value: "Value"

    def plain(self) -> object:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.plain() for node in self.value]
        return self.value

    @property
    def entries(self) -> "dict[str, Node]":
        return self.value if isinstance(self.value, dict) else {}

    @property
    def items(self) -> "list[Node]":
        return self.value if isinstance(self.value, list) else []

    def entries_at(self, key: str) -> "dict[str, Node]":
        """Return the entries of the mapping under a key. There are none if the key is missing."""
        return self.entries[key].entries if key in self.entries else {}

    def items_at(self, key: str) -> "list[Node]":
        """Return the items of the list under a key. There are none if the key is missing."""
        return self.entries[key].items if key in self.entries else []

    def text_at(self, key: str) -> str | None:
        node = self.entries.get(key)
        return node.value if node and isinstance(node.value, str) else None


Value: TypeAlias = str | dict[str, Node] | list[Node] | None


class _TooLarge(Exception):
    pass


@dataclass
class _Reader:
    file: str
    mistakes: list[Mistake]
    nodes: int = field(default=0, init=False)

    def place(self, node: yaml.Node) -> Place:
        return Place(self.file, node.start_mark.line + 1)

    def read(self, node: yaml.Node, depth: int = 0) -> Value:
        self.nodes += 1
        if self.nodes > MAX_NODES or depth > MAX_DEPTH:
            raise _TooLarge
        if not node.tag.startswith("tag:yaml.org,2002:"):
            self.mistakes.append(Mistake(self.place(node), f"the tag {node.tag!r} has no meaning here"))
        if isinstance(node, yaml.MappingNode):
            return self.mapping(node, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [Node(self.place(item), self.read(item, depth + 1)) for item in node.value]
        return None if node.tag == _NULL or not node.value.strip() else str(node.value)

    def mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        previous: tuple[Node, int] | None = None
        for key, value in node.value:
            entry = Node(self.place(key), self.read(value, depth))
            if key.tag == _MERGE:
                for source in entry.items or [entry]:
                    if not isinstance(source.value, dict):
                        self.mistakes.append(Mistake(entry.place, "`<<` takes a mapping or a list of mappings"))
                    merged |= {name: part for name, part in source.entries.items() if name not in merged}
            elif not isinstance(key, yaml.ScalarNode):
                self.mistakes.append(Mistake(entry.place, "a key must be plain text"))
            elif previous and _continues_a_number(*previous, key, entry):
                previous[0].value = f"{previous[0].value},{key.value}"
                previous = previous[0], key.end_mark.index
            elif key.value in own:
                first = own[key.value].place.line
                self.mistakes.append(Mistake(entry.place, f"duplicate key {key.value!r}, first set on line {first}"))
            else:
                own[key.value] = entry
                previous = entry, value.end_mark.index
        return own | {name: part for name, part in merged.items() if name not in own}


def _continues_a_number(before: Node, ends_at: int, key: yaml.ScalarNode, entry: Node) -> bool:
    """YAML splits `{tokens: 200,000}` at the comma, into 200 and a key `000` with no value."""
    touching = key.start_mark.index == ends_at + 1
    return touching and entry.value is None and isinstance(before.value, str) and key.value[:1].isdigit()


def parse(source: bytes, file: str, mistakes: list[Mistake]) -> Node | None:
    """The file's one document, or None if it cannot be read. Mistakes are added to `mistakes`."""
    line = 1
    try:
        documents = [node for node in yaml.compose_all(source, yaml.SafeLoader) if node.tag != _NULL]
        if len(documents) < 2:
            return Node(Place(file, 1), _Reader(file, mistakes).read(documents[0]) if documents else {})
        line, problem = documents[1].start_mark.line + 1, "a second YAML document; a config file holds one"
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = f"not valid YAML: {error.problem}{_hint(error, source)}"
    except yaml.reader.ReaderError as error:
        line = source.count(b"\n", 0, error.position) + 1
        problem = "not valid YAML: a control character, or bytes that are not UTF-8; save the file as UTF-8"
    except (_TooLarge, RecursionError):
        problem = f"more than {MAX_NODES:,} values or {MAX_DEPTH} levels, with aliases expanded"
    except (ValueError, OverflowError) as error:  # such as the escape \UFFFFFFFF
        problem = f"not valid YAML: {error}"
    mistakes.append(Mistake(Place(file, line), problem))
    return None


def _hint(error: yaml.MarkedYAMLError, source: bytes) -> str:
    if b"```" in source and "'`'" in (error.problem or ""):
        return "; remove the Markdown fence"
    if ":\u00a0".encode() in source:
        return "; a colon in this file is followed by a no-break space, where YAML needs a plain one"
    if r"'\t'" in (error.problem or ""):
        return "; indent with spaces, not tabs"
    if "alias" in f"{error.context} {error.problem}":
        return "; put a glob that starts with * in quotes"
    return f" ({error.context} on line {error.context_mark.line + 1})" if error.context_mark else ""
