"""`runbrake run`."""

import asyncio
import os
import secrets
import signal
import sys
from argparse import Namespace
from contextlib import suppress

import aiohttp

from runbrake import log
from runbrake.cli.environment import Routes
from runbrake.cli.run_summary import summary
from runbrake.config.load import BUILT_IN, ConfigError, load
from runbrake.core.faults import Fault
from runbrake.sidecar import Settings, running

STOPPED = 3
"""The exit status when a limit ended the run and the command itself exited 0."""
_FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


def run(arguments: Namespace) -> int:
    command = arguments.argv[1:] if arguments.argv[:1] == ["--"] else arguments.argv
    try:
        if not command:
            raise ValueError("give the agent's command: runbrake run [--config PATH] -- COMMAND...")
        loaded = load(arguments.config or BUILT_IN)
        routes = Routes(loaded.config, os.environ)
        for warning in loaded.warnings:
            print(warning, file=sys.stderr)
        log.start(quiet=True)
        return asyncio.run(_run(routes, dict(arguments.label), command))
    except ConfigError as error:
        print(error, file=sys.stderr)
    except (ValueError, Fault) as error:
        print(f"runbrake: {getattr(error, 'problem', error)}", file=sys.stderr)
    return 2


async def _run(routes: Routes, labels: dict[str, str], command: list[str]) -> int:
    trajectory, token = f"run-{secrets.token_hex(4)}", secrets.token_hex()
    async with running(routes.config, Settings("memory://", labels=labels, admin_token=token)) as sidecar:
        try:
            agent = await asyncio.create_subprocess_exec(
                *command, env=routes.environment(f"{sidecar.url}/t/{trajectory}")
            )
        except OSError as error:
            print(f"runbrake: cannot run {command[0]!r}: {error.strerror}", file=sys.stderr)
            return 127 if isinstance(error, FileNotFoundError) else 126
        for number in _FORWARDED:
            asyncio.get_running_loop().add_signal_handler(number, _forward, agent, number)
        status = await agent.wait()
        await sidecar.quiet()
        headers = {"Authorization": f"Bearer {token}"}
        async with (
            aiohttp.ClientSession() as http,
            http.get(f"{sidecar.admin_url}/api/trajectories/{trajectory}", headers=headers) as reply,
        ):
            found = await reply.json() if reply.ok else None
    print(summary(found, routes.config), file=sys.stderr)
    status = status if status >= 0 else 128 - status
    return status or (STOPPED if found and found["state"] == "stopped" else 0)


def _forward(agent: asyncio.subprocess.Process, number: int) -> None:
    if number not in (signal.SIGINT, signal.SIGQUIT) or not _is_in_the_foreground():
        with suppress(ProcessLookupError):
            agent.send_signal(number)


def _is_in_the_foreground() -> bool:
    """There the terminal sends Ctrl-C to the agent too, and many agents take a second one as "quit at once"."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
