"""`runbrake demo`."""

import asyncio
from argparse import Namespace

from runbrake.demo.show import show


def run(_: Namespace) -> int:
    asyncio.run(show())
    return 0
