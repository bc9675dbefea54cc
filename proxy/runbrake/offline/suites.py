"""Finds the scenario files for a path, and the config that each one tests, and reads them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from runbrake.config import keys
from runbrake.config.lint import Where
from runbrake.config.load import (
    ConfigError,
    explain,
    is_scenarios,
    load,
    node_at,
    parse_file,
    yaml_files,
)
from runbrake.config.schema import Config
from runbrake.config.tree import Mistake, Node, Place
from runbrake.config.values import suggestion
from runbrake.offline.scenarios import FREE_FORM, Scenario, ScenarioFile


@dataclass(frozen=True)
class Script:
    scenario: Scenario
    node: Node

    def place(self, where: Where) -> Place:
        return node_at(self.node, where).place


@dataclass(frozen=True)
class Suite:
    path: Path
    config: Config
    files: dict[Path, list[Script]]


def read(path: Path) -> list[Suite]:
    """Raises ConfigError with every mistake, of the configs and of the scenarios."""
    mistakes: list[Mistake] = []
    suites = []
    for source, files in _pair(path).items():
        try:
            config = load(source).config
        except ConfigError as error:
            config = None
            mistakes += error.mistakes
        scripts = {file: _scripts(file, config, mistakes) for file in files}
        suites += [Suite(source, config, scripts)] if config else []
    if mistakes:
        raise ConfigError(mistakes)
    return suites


def _pair(path: Path) -> dict[Path, list[Path]]:
    """Each config, with its scenario files."""
    folder = path if path.is_dir() else path.parent
    files = yaml_files(folder)
    configs = {file.stem: file for file in files if not is_scenarios(file)}
    tested = {file: configs.get(Path(file.stem).stem) for file in files if is_scenarios(file)}

    def of_its_own(config: Path) -> list[Path]:
        return [file for file in tested if Path(file.stem).stem == config.stem]

    if not (path.is_dir() or is_scenarios(path)):
        return {path: of_its_own(path)}
    are_separate = bool(tested) and all(tested.values()) and all(map(_has_policies, configs.values()))
    if path.is_dir():
        return {each: of_its_own(each) for each in configs.values()} if are_separate else {path: list(tested)}
    if not path.exists():
        return {path: []}
    namesake = tested.get(path)
    return {namesake if namesake and (are_separate or not _loads(folder)) else folder: [path]}


def _has_policies(file: Path) -> bool:
    """A file that cannot be read may have them."""
    document = parse_file(file, [])
    return document is None or any(key.strip().lower() == "policies" for key in document.entries)


def _loads(folder: Path) -> bool:
    try:
        load(folder)
    except ConfigError:
        return False
    return True


def _scripts(file: Path, config: Config | None, mistakes: list[Mistake]) -> list[Script]:
    if not (root := parse_file(file, mistakes)):
        return []
    if not isinstance(root.value, dict):
        mistakes.append(Mistake(root.place, "expected `scenarios:`, with a list of scenarios under it"))
        return []
    keys.tidy(root, ScenarioFile, mistakes)
    nodes = root.entries["scenarios"].items if "scenarios" in root.entries else []
    for node in nodes:
        for step in node.entries["steps"].items if "steps" in node.entries else ():
            _allow_empty(step)
    keys.report_empty(root, "", mistakes)
    mistakes += _bad_names(nodes, config)
    try:
        found = ScenarioFile.model_validate(root.plain(), context={"currency": config.currency if config else ""})
    except ValidationError as error:
        mistakes += [mistake for each in error.errors() for mistake in explain(root, each)]
        return []
    return list(map(Script, found.scenarios, nodes))


def _allow_empty(node: Node, is_free: bool = False) -> None:
    if is_free and node.value is None:
        node.value = ""
    for key, entry in node.entries.items():
        _allow_empty(entry, is_free or key in FREE_FORM)
    for item in node.items:
        _allow_empty(item, is_free)


def _bad_names(scenarios: list[Node], config: Config | None) -> Iterator[Mistake]:
    named: dict[str, Node] = {}
    for node in scenarios:
        if (name := node.text_at("name")) and (first := named.setdefault(name, node)) is not node:
            yield Mistake(node.place, f"a scenario named {name!r} is already on line {first.place.line}")
        for budget, entry in node.entries["spent"].entries.items() if "spent" in node.entries else ():
            if config and budget not in config.budgets:
                hint = suggestion(budget, list(config.budgets)) if config.budgets else "the config has none"
                yield Mistake(entry.place, f"spent: no budget is named {budget!r}; {hint}")
