"""The commands, as processes."""

import asyncio
import signal
import socket
import sqlite3
from contextlib import closing

import pytest

from tests.support.provider import Turn
from tests.support.proxy import eventually

ANY_PORTS = ("--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0")


def test_the_demo_tells_its_stories(runbrake):
    done = runbrake("demo")

    story = " ".join(done.stdout.split())
    assert (done.returncode, done.stderr) == (0, "")
    for part in (
        "SCRIPTED",
        "100 searches",
        "[runbrake] budget_exceeded",
        "3 searches",
        "outcome completed",
        "outcome refusal_limit",
        "No observation gives the figure $48.2 million",
        "outcome gave_up",
    ):
        assert part in story


@pytest.mark.parametrize("command", [("check",), ("serve", *ANY_PORTS, "--config")])
def test_check_and_serve_report_the_same_mistakes(runbrake, tmp_path, command):
    (tmp_path / "c.yaml").write_text("policies:\n  - name: a\n    limits: {step: 3, cost: -1}\n")

    done = runbrake(*command, "c.yaml")

    assert done.returncode == 2
    assert done.stderr.splitlines() == [
        "c.yaml:3: cost: '-1' is negative",
        "c.yaml:3: unknown key 'step'; did you mean 'steps'?",
    ]


def test_check_passes_a_config_with_a_warning(runbrake, tmp_path):
    (tmp_path / "c.yaml").write_text("policies:\n  - name: a\n    tools:\n      slow: {timeout: 5s}\n")

    done = runbrake("check", "c.yaml")

    assert (done.returncode, done.stdout) == (0, "ok: policies a; upstreams openai, anthropic, gemini\n")
    assert done.stderr.startswith("c.yaml:4: warning: the timeout of 'slow' needs an mcp or http upstream")


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (("--listen", "4100"), "is not HOST:PORT"),
        (("--label", "team"), "is not KEY=VALUE"),
        (("--store", "postgres://user:hunter2@127.0.0.1/db"), "--store takes"),
        (("--store", "sqlite://relative.db"), "--store takes"),
    ],
)
def test_a_bad_flag(runbrake, flags, says):
    done = runbrake("serve", *ANY_PORTS, *flags)

    assert done.returncode == 2
    assert says in done.stderr
    assert "hunter2" not in done.stderr


def test_a_port_in_use(runbrake, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = runbrake("serve", *ANY_PORTS, "--listen", f"127.0.0.1:{taken.getsockname()[1]}")

    assert done.returncode == 2
    assert done.stderr.startswith("runbrake: cannot listen on 127.0.0.1:")
    assert (tmp_path / ".local/state/runbrake/runbrake.db").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("is_a_database", [False, True])
def test_a_file_that_is_not_our_store_is_left_alone(runbrake, tmp_path, is_a_database):
    path = tmp_path / "theirs.db"
    if is_a_database:
        with closing(sqlite3.connect(path)) as db:
            db.execute("CREATE TABLE theirs (x)")
    else:
        path.write_text("Notes. " * 100)
    before = path.read_bytes()

    done = runbrake("serve", *ANY_PORTS, "--store", f"sqlite://{path}")

    assert (done.returncode, path.read_bytes()) == (2, before)
    assert done.stderr.startswith(f"runbrake: cannot use {path}:")


async def test_labels_come_from_flags_and_the_environment_and_an_ending_is_one_json_line(start):
    policies = [{"name": "both", "match": {"labels": {"team": "a", "tier": "1"}}, "limits": {"steps": 0}}]
    proxy = await start.process(
        arguments=["--label", "team=a"], environment={"RUNBRAKE_LABEL": "team=b,tier=1"}, policies=policies
    )

    stop = (await (await proxy.ask()).json())["runbrake"]
    await proxy.ask()

    [line] = await eventually(lambda: proxy.logged("trajectory_ended"))
    assert stop.items() <= line.items()
    assert line["labels"] == {"team": "a", "tier": "1"}


async def test_sigterm_lets_a_stream_finish_and_refuses_new_work(start, provider):
    proxy, gate = await start.process(), asyncio.Event()
    provider.play(Turn("Finished.", edit_stream=lambda events: [events[0], gate, *events[1:]]))
    running = asyncio.create_task(proxy.agent("chat-stream").run())
    await eventually(lambda: provider.open)

    proxy.process.send_signal(signal.SIGTERM)
    await eventually(lambda: proxy.logged("draining"))
    assert (await proxy.ask()).status == 503
    gate.set()

    assert await running == "Finished."
    assert await proxy.process.wait() == 0
