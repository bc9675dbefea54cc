import argparse
import asyncio
import logging
import sys

from tests import drive_providers
from tests.drive_providers import recorded
from tests.drive_providers.passing import Passing
from tests.drive_providers.refusing import Refusing
from tests.drive_providers.rig import serving
from tests.drive_providers.tally import Tally

POLICIES = {
    "open": {},
    "strict": {"limits": {"cost": 1_000_000}, "tools": {"*": {"calls": 10_000}}},
    "refuse": {"limits": {"refusals": 100}, "tools": {"*": {"calls": 0}}},
}


async def drive(mode, conversations):
    tally = Tally()
    async with serving(POLICIES[mode]) as rig:
        player = Refusing(rig, tally, conversations) if mode == "refuse" else Passing(rig, tally)
        for calls in conversations:
            await player.play(calls)
    return tally


def main():
    parser = argparse.ArgumentParser(description=drive_providers.__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+", metavar="FILE")
    parser.add_argument("--mode", action="append", choices=POLICIES, help="by default, each of them")
    parser.add_argument("--only", default="", metavar="TEXT", help="play the conversations whose ids have this text")
    parser.add_argument("--all", action="store_true", help="list every call of each kind, and not only the first few")
    arguments = parser.parse_args()
    logging.getLogger("runbrake").setLevel(logging.ERROR)

    conversations = list(recorded.conversations(arguments.files, arguments.only))
    has_differences = False
    for mode in arguments.mode or POLICIES:
        tally = asyncio.run(drive(mode, conversations))
        print(f"\n== {mode} ==", *tally.lines(arguments.all), sep="\n")
        has_differences |= bool(tally.differences)
    return has_differences


if __name__ == "__main__":
    sys.exit(main())
