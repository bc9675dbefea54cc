"""The one loader, shared by `check` and `serve`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from runbrake.config import bans, extends, keys, lint, tree
from runbrake.config.schema import Config
from runbrake.config.tree import Mistake, Node, Place

BUILT_IN = Path(__file__).with_name("default.yaml")
MAX_FILE_BYTES = 2**20
_EXPECTED = {
    "model_type": "expected a mapping of keys to values",
    "dict_type": "expected a mapping of names to values",
    "tuple_type": "expected a list",
    "string_type": "expected text",
    "bool_type": "expected true or false",
    "bool_parsing": "expected true or false",
    "string_pattern_mismatch": "expected a name: up to 64 ASCII letters, digits, '-' and '_'",
}


class ConfigError(Exception):
    def __init__(self, mistakes: list[Mistake]) -> None:
        self.mistakes = sorted(set(mistakes))
        super().__init__("\n".join(map(str, self.mistakes)))


@dataclass(frozen=True)
class Loaded:
    config: Config
    warnings: list[Mistake]


def load(path: Path, more_doubts: Callable[[Config], Iterable[tuple[lint.Where, str]]] = lambda _: ()) -> Loaded:
    """Reads a file, or a folder's YAML files in name order. Raises ConfigError with every mistake."""
    mistakes: list[Mistake] = []
    documents = [_read(file, mistakes) for file in _files(path)]
    readable = [document for document in documents if document]
    root = _join(readable, Place(str(path), 1), mistakes)
    if len(readable) < len(documents):
        raise ConfigError(mistakes)

    written_calls = {}
    if (policies := root.entries.get("policies")) and isinstance(policies.value, list):
        if not policies.value:
            mistakes.append(Mistake(policies.place, "policies: list at least one, or every request is refused"))
        written_calls = bans.written_calls(policies.value)
        policies.value = extends.resolve(policies.value, mistakes)
    currency = (root.text_at("currency") or "").strip().upper() if "currency" in root.entries else "USD"
    try:
        config = Config.model_validate(root.plain(), context={"currency": currency})
    except ValidationError as error:
        raise ConfigError([*mistakes, *(found for each in error.errors() for found in explain(root, each))]) from None
    if mistakes := mistakes + [Mistake(node_at(root, where).place, text) for where, text in lint.mistakes(config)]:
        raise ConfigError(mistakes)
    config = bans.inherit(config, written_calls)
    doubts = (*lint.doubts(config), *more_doubts(config))
    return Loaded(config, sorted({Mistake(node_at(root, where).place, f"warning: {text}") for where, text in doubts}))


def yaml_files(folder: Path) -> list[Path]:
    # Hidden names include the `..data` links of a Kubernetes ConfigMap volume.
    return sorted(file for file in folder.glob("[!.]*") if file.suffix.lower() in (".yaml", ".yml"))


def is_scenarios(file: Path) -> bool:
    """`NAME.test.yaml` is for `runbrake test`, and is no part of a config."""
    return file.stem.lower().endswith(".test")


def version_of(path: Path) -> object:
    """Differs once a file has changed, or a link on the way to it."""
    try:
        found = [(file.name, file.stat()) for file in _files(path)]
    except (OSError, ConfigError):
        return None
    return [(name, each.st_ino, each.st_mtime_ns, each.st_ctime_ns, each.st_size) for name, each in found]


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = [file for file in yaml_files(path) if not is_scenarios(file)]
    if not found:
        raise ConfigError([Mistake(Place(str(path), 1), "this folder holds no .yaml or .yml file")])
    return found


def parse_file(file: Path, mistakes: list[Mistake]) -> Node | None:
    try:
        with file.open("rb") as stream:
            source = stream.read(MAX_FILE_BYTES + 1)
        if len(source) <= MAX_FILE_BYTES:
            return tree.parse(source, str(file), mistakes)
        problem = "this file is larger than 1 MiB"
    except OSError as error:
        problem = f"cannot read this file: {error.strerror}"
    mistakes.append(Mistake(Place(str(file), 1), problem))
    return None


def as_written(path: Path) -> Node:
    """The tree of a config that loads, before `extends` is resolved."""
    return _join([document for file in _files(path) if (document := _read(file, []))], Place(str(path), 1), [])


def _read(file: Path, mistakes: list[Mistake]) -> Node | None:
    if (document := parse_file(file, mistakes)) is None:
        return None
    if not isinstance(document.value, dict):
        mistakes.append(Mistake(document.place, "expected a mapping with keys such as `version` and `policies`"))
        return None
    keys.tidy(document, Config, mistakes)
    keys.report_empty(document, "", mistakes)
    return document


def _join(documents: list[Node], place: Place, mistakes: list[Mistake]) -> Node:
    """Lists are concatenated and sections are united. Two files that disagree on one setting are a mistake."""

    def add(entries: dict[str, Node], key: str, node: Node, top: bool) -> None:
        first = entries.setdefault(key, node)
        if first is node:
            return
        if top and isinstance(first.value, list) and isinstance(node.value, list):
            first.value += node.value
        elif top and isinstance(first.value, dict) and isinstance(node.value, dict):
            for name, entry in node.value.items():
                add(first.value, name, entry, top=False)
        elif first.plain() != node.plain():
            where = f"{first.place.file}:{first.place.line}"
            mistakes.append(Mistake(node.place, f"{key!r} is set differently at {where}"))

    joined: dict[str, Node] = {}
    for document in documents:
        for key, node in document.entries.items():
            add(joined, key, node, top=True)
    return Node(place, joined)


def node_at(node: Node, where: tuple[int | str, ...]) -> Node:
    """The node at a path, or the deepest one on the way to it."""
    for part in where:
        if isinstance(part, int) and part < len(node.items):
            node = node.items[part]
        elif part in node.entries:
            node = node.entries[str(part)]
    return node


def explain(root: Node, error: ErrorDetails) -> Iterator[Mistake]:
    node = node_at(root, error["loc"])
    if node.value is None:
        return  # already reported as an empty value
    key = next((part for part in reversed(error["loc"]) if isinstance(part, str) and part != "[key]"), "config")
    if error["type"] == "missing":
        yield Mistake(node.place, f"the key {key!r} is required here")
        return
    message = _EXPECTED.get(error["type"]) or error["msg"].removeprefix("Value error, ")
    label = key if key.isprintable() else repr(key)
    yield Mistake(node.place, f"{label}: {message.replace('Input should be', 'must be')}")
