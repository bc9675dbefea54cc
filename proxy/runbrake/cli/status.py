"""`runbrake status` shows which config a running sidecar has, and exits 1 if its files are broken."""

from argparse import Namespace

from runbrake.cli.api import Api
from runbrake.cli.terminal import print_lines


def run(arguments: Namespace) -> int:
    found = Api(arguments.admin).get("/api/status")
    config = found["config"]
    lines = [
        f"runbrake {found['version']}, tenant {found['tenant']}",
        f"config revision {config['revision']}, loaded {config['loaded']}",
        *(f"  policy {policy['name']}: {policy['mode']}" for policy in found["policies"]),
        *(f"  guardrail {guardrail['name']}: {guardrail['mode']}" for guardrail in found.get("guardrails", ())),
    ]
    # A sidecar of an earlier release has one config, and no `configs`.
    for which, source in found.get("configs", {"platform": config}).items():
        if source["problems"]:
            whose = "The team's files" if which == "team" else "The files"
            lines.append(f"{whose} have changed since, and cannot be used:")
            lines += source["problems"]
    print_lines(lines)
    return 1 if config["problems"] else 0
