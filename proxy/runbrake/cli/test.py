"""`runbrake test`."""

import sys
from argparse import Namespace
from pathlib import Path

from runbrake.cli.terminal import printable
from runbrake.config.load import ConfigError
from runbrake.offline import scenario_runner, suites
from runbrake.offline.player import Player


def run(arguments: Namespace) -> int:
    try:
        found = suites.read(arguments.path)
    except ConfigError as error:
        print("\n".join(printable(str(mistake)) for mistake in error.mistakes), file=sys.stderr)
        return 2
    results = [passed for suite in found for passed in _play(suite)]
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    return 0 if all(results) else 1


def _play(suite: suites.Suite) -> list[bool]:
    """Whether each scenario passed. Where there is none, that is a failure."""
    if not suite.files:
        _say(f"{suite.path}:1: no scenarios; write some in {_file_for(suite.path)}")
        return [False]
    player, results = Player(suite.config), []
    for file, scripts in suite.files.items():
        _say(f"{file}, against {suite.path}" if scripts else f"{file}:1: no scenarios; list some under `scenarios`")
        results += [] if scripts else [False]
        for script in scripts:
            failure = scenario_runner.first_failure(suite.config, player, script.scenario)
            results.append(failure is None)
            _say(f"  {'FAIL' if failure else 'ok':<4}  {script.scenario.name}")
            if failure:
                place = script.place(failure.where)
                _say(f"{place.file}:{place.line}: {failure.subject}: expected {failure.expected}, got {failure.got}")
    return results


def _file_for(config: Path) -> Path:
    return config / "NAME.test.yaml" if config.is_dir() else config.with_name(f"{config.stem}.test.yaml")


def _say(line: str) -> None:
    print(printable(line))
