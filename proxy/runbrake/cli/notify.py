"""`runbrake notify --test` sends a sample to each hook of a config, and exits 1 if any does not take it."""

import asyncio
import os
import time
from argparse import Namespace

from runbrake.cli.terminal import print_lines, print_message
from runbrake.config.hooks import Hook
from runbrake.config.load import BUILT_IN, load
from runbrake.core.faults import Fault
from runbrake.notify.channel import FIRST_ATTEMPT_SECONDS
from runbrake.notify.messages import Notification
from runbrake.notify.notifier import messages_for
from runbrake.notify.receiver import Receiver, Undelivered


def run(arguments: Namespace) -> int:
    config = load(arguments.config or BUILT_IN).config
    if not config.notify:
        print_message("this config has no hooks: list them under `notify`, and name it with --config")
        return 2
    try:
        messages = messages_for(config, os.environ.get("RUNBRAKE_TENANT") or "default")
    except Fault as fault:
        print_message(fault.problem)
        return 2
    results = asyncio.run(_try_all(config.notify, messages.sample(time.time())))
    print_lines(line for _, line in results)
    return 0 if all(was_taken for was_taken, _ in results) else 1


async def _try_all(hooks: tuple[Hook, ...], sample: Notification) -> list[tuple[bool, str]]:
    return await asyncio.gather(*(_try(place, hook, sample) for place, hook in enumerate(hooks, 1)))


async def _try(place: int, hook: Hook, sample: Notification) -> tuple[bool, str]:
    """Return whether the hook took the sample, and a line that says so."""
    try:
        await Receiver(place, hook).post(sample, FIRST_ATTEMPT_SECONDS)
    except Fault as fault:
        return False, fault.problem
    except Undelivered as error:
        return False, f"hook {place}: failed: {error}"
    return True, f"hook {place}: sent as {hook.format}"
