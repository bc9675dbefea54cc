"""`runbrake status`."""

from argparse import Namespace

from runbrake.cli.api import Api
from runbrake.cli.terminal import printable


def run(arguments: Namespace) -> int:
    found = Api(arguments.admin).get("/api/status")
    config = found["config"]
    lines = [
        f"runbrake {found['version']}, tenant {found['tenant']}",
        f"config revision {config['revision']}, loaded {config['loaded']}",
        *(f"  policy {policy['name']}: {policy['mode']}" for policy in found["policies"]),
        *(["The files have changed since, and cannot be used:", *config["problems"]] if config["problems"] else []),
    ]
    print("\n".join(map(printable, lines)))
    return 1 if config["problems"] else 0
