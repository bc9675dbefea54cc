"""`runbrake schema` prints the config's JSON Schema, or its reference in Markdown."""

import json
from argparse import Namespace

from runbrake.config import describe


def run(arguments: Namespace) -> int:
    if arguments.markdown:
        print(describe.reference().rstrip())
    else:
        print(json.dumps(describe.json_schema(), indent=2))
    return 0
