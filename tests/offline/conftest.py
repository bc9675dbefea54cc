"""Runs the commands on files, in the test's own process."""

import json
import sys
from pathlib import Path

import pytest

from runbrake.cli.main import main
from tests.support.logs import PRICES


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gc.set_threshold", lambda _: None)  # it would outlast the command
    monkeypatch.delenv("RUNBRAKE_CONFIG", raising=False)


@pytest.fixture
def command(monkeypatch, capsys):
    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["runbrake", *arguments])
        return main(), *capsys.readouterr()

    return command


@pytest.fixture
def replay(command):
    def replay(*names, policy="loops: {no_progress: balanced}", sections=PRICES):
        Path("c.yaml").write_text(f"{sections}\npolicies: [{{name: p, {policy}}}]")
        status, printed, complaint = command("replay", "--config", "c.yaml", "--json", *names)
        assert status == 0, complaint
        return sorted(map(json.loads, printed.splitlines()), key=lambda line: line["id"])

    return replay
