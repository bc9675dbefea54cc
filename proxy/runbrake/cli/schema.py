"""`runbrake schema`."""

import json
from argparse import Namespace

from runbrake.config import describe


def run(arguments: Namespace) -> int:
    print(describe.reference().rstrip() if arguments.markdown else json.dumps(describe.json_schema(), indent=2))
    return 0
