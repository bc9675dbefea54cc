"""`runbrake test` plays the scenarios beside a config, and exits 1 if one fails."""

import sys
from argparse import Namespace
from pathlib import Path

from runbrake.cli.terminal import printable
from runbrake.config.error import ConfigError
from runbrake.offline import scenario_runner, suites
from runbrake.offline.player import Player


def run(arguments: Namespace) -> int:
    try:
        found = suites.read(arguments.path, arguments.team_config)
    except ConfigError as error:
        print("\n".join(printable(str(mistake)) for mistake in error.mistakes), file=sys.stderr)
        return 2
    results = [passed for suite in found for passed in _play(suite)]
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    return 0 if all(results) else 1


def _play(suite: suites.Suite) -> list[bool]:
    """Play a suite, and return whether each scenario passed. A config or a file with none counts as a failure."""
    if not suite.files:
        _say(f"{suite.path}:1: no scenarios; write some in {_file_for(suite.path)}")
        return [False]
    player = Player(suite.config)
    results = []
    for file, scripts in suite.files.items():
        if not scripts:
            _say(f"{file}:1: no scenarios; list some under `scenarios`")
            results.append(False)
            continue
        _say(f"{file}, against {suite.path}")
        for script in scripts:
            failure = scenario_runner.first_failure(suite.config, player, script.scenario)
            results.append(failure is None)
            verdict = "FAIL" if failure else "ok"
            _say(f"  {verdict:<4}  {script.scenario.name}")
            if failure:
                place = script.place(failure.where)
                _say(f"{place.file}:{place.line}: {failure.problem}")
    return results


def _file_for(config: Path) -> Path:
    """Name the file in which a config's scenarios belong."""
    if config.is_dir():
        return config / "NAME.test.yaml"
    return config.with_name(f"{config.stem}.test.yaml")


def _say(line: str) -> None:
    print(printable(line))
