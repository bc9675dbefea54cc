"""Finds the scenario files for a path, and the config that each one tests, and reads them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from runbrake.config import keys
from runbrake.config.error import ConfigError
from runbrake.config.lint import Where
from runbrake.config.load import explain, is_scenarios, load, node_at, parse_file, yaml_files
from runbrake.config.schema import Config
from runbrake.config.tree import Mistake, Node, Place
from runbrake.config.values import suggestion
from runbrake.offline.scenarios import FREE_FORM, Scenario, ScenarioFile


@dataclass(frozen=True)
class Script:
    """A scenario with its YAML, so that a failure can be reported at its line."""

    scenario: Scenario
    node: Node

    def place(self, where: Where) -> Place:
        return node_at(self.node, where).place


@dataclass(frozen=True)
class Suite:
    """A config, and the scenario files that test it."""

    path: Path
    config: Config
    files: dict[Path, list[Script]]


def read(path: Path, team: Path | None = None) -> list[Suite]:
    """Read the suites at a path. Raise ConfigError with every mistake, of the configs and of the scenarios.

    With `team`, the suites are those at that path, and `path` is the platform's config.
    """
    mistakes: list[Mistake] = []
    suites = []
    for source, files in _pair(team or path).items():
        try:
            loaded = load(path, team=source) if team else load(source)
            config = loaded.config
        except ConfigError as error:
            config = None
            mistakes += error.mistakes
        scripts = {file: _scripts(file, config, mistakes) for file in files}
        if config:
            suites.append(Suite(source, config, scripts))
    if mistakes:
        raise ConfigError(mistakes)
    return suites


def _pair(path: Path) -> dict[Path, list[Path]]:
    """Map each config that a path leads to, a file or a folder, to its scenario files."""
    folder = path if path.is_dir() else path.parent
    files = yaml_files(folder)
    configs = {file.stem: file for file in files if not is_scenarios(file)}
    scenario_files = [file for file in files if is_scenarios(file)]

    def named_after(config: Path) -> list[Path]:
        return [file for file in scenario_files if _tested_name(file) == config.stem]

    if not path.is_dir() and not is_scenarios(path):
        return {path: named_after(path)}

    # A folder is one config, unless each of its files has policies and each scenario file is named after one of them.
    are_separate = (
        bool(scenario_files)
        and all(_tested_name(file) in configs for file in scenario_files)
        and all(_has_policies(file) for file in configs.values())
    )
    if path.is_dir():
        if are_separate:
            return {config: named_after(config) for config in configs.values()}
        return {path: scenario_files}

    # The path names a scenario file. If that is missing, loading it as a config reports so.
    if not path.exists():
        return {path: []}
    namesake = configs.get(_tested_name(path))
    if namesake and path in scenario_files and (are_separate or not _loads(folder)):
        return {namesake: [path]}
    return {folder: [path]}


def _tested_name(file: Path) -> str:
    """Return the NAME of `NAME.test.yaml`."""
    return Path(file.stem).stem


def _has_policies(file: Path) -> bool:
    """Say whether a file has `policies`. One that cannot be read may have them, so it counts."""
    document = parse_file(file, [])
    return document is None or any(key.strip().lower() == "policies" for key in document.entries)


def _loads(folder: Path) -> bool:
    try:
        load(folder)
    except ConfigError:
        return False
    return True


def _scripts(file: Path, config: Config | None, mistakes: list[Mistake]) -> list[Script]:
    """Read a scenario file. `config` is None if it did not load, and then the file's own mistakes are still found."""
    root = parse_file(file, mistakes)
    if root is None:
        return []
    if not isinstance(root.value, dict):
        mistakes.append(Mistake(root.place, "expected `scenarios:`, with a list of scenarios under it"))
        return []
    keys.tidy(root, ScenarioFile, mistakes)
    nodes = root.items_at("scenarios")
    for node in nodes:
        for step in node.items_at("steps"):
            _allow_empty(step)
    keys.report_empty(root, "", mistakes)
    mistakes.extend(_repeated_names(nodes))
    currency = ""
    if config:
        mistakes.extend(_unknown_budgets(nodes, config))
        currency = config.currency
    try:
        found = ScenarioFile.model_validate(root.plain(), context={"currency": currency})
    except ValidationError as error:
        for details in error.errors():
            mistakes.extend(explain(root, details))
        return []
    return list(map(Script, found.scenarios, nodes))


def _allow_empty(node: Node, is_free: bool = False) -> None:
    """Turn each empty value under a FREE_FORM key into empty text, so that it is not reported as a mistake."""
    if is_free and node.value is None:
        node.value = ""
    for key, entry in node.entries.items():
        _allow_empty(entry, is_free or key in FREE_FORM)
    for item in node.items:
        _allow_empty(item, is_free)


def _repeated_names(scenarios: list[Node]) -> Iterator[Mistake]:
    named: dict[str, Node] = {}
    for node in scenarios:
        name = node.text_at("name")
        if not name:
            continue
        first = named.setdefault(name, node)
        if first is not node:
            yield Mistake(node.place, f"a scenario named {name!r} is already on line {first.place.line}")


def _unknown_budgets(scenarios: list[Node], config: Config) -> Iterator[Mistake]:
    for node in scenarios:
        for budget, entry in node.entries_at("spent").items():
            if budget not in config.budgets:
                hint = suggestion(budget, list(config.budgets)) if config.budgets else "the config has none"
                yield Mistake(entry.place, f"spent: no budget is named {budget!r}; {hint}")
