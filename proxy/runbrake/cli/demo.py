"""`runbrake demo`."""

import asyncio
import logging
import signal
import sys
from argparse import Namespace
from contextlib import suppress

from runbrake import log
from runbrake.demo import jobs
from runbrake.demo.fleet import busy_fleet
from runbrake.demo.show import show
from runbrake.sidecar import Address, CannotListen


def run(arguments: Namespace) -> int:
    if not arguments.serve:
        asyncio.run(show())
        return 0
    log.start()
    log.logger.setLevel(logging.ERROR)
    try:
        with suppress(KeyboardInterrupt, asyncio.CancelledError):
            asyncio.run(_serve(Address(*arguments.admin)))
    except CannotListen as error:
        print(f"runbrake: {error}; choose another address with --admin", file=sys.stderr)
        return 2
    return 0


async def _serve(admin: Address) -> None:
    if sys.platform != "win32" and (task := asyncio.current_task()):
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    print("The proxy and the agents are real. The model is SCRIPTED, and no money is spent.")
    print(f"Running the agents of {len(jobs.TOOLS)} teams, which takes a few seconds...", flush=True)
    async with busy_fleet(admin) as link:
        print(f"\nThe dashboard: {link}\n")
        print(f"{jobs.runaway(1).id} is a runaway: see what it does, and stop it. Ctrl-C ends the demo.", flush=True)
        await asyncio.Event().wait()
