"""`runbrake check` validates a config, and prints its mistakes or its warnings."""

import sys
from argparse import Namespace

from runbrake.config.load import load
from runbrake.pricing import lists
from runbrake.pricing.lint import cheaper_critics


def run(arguments: Namespace) -> int:
    loaded = load(arguments.path, cheaper_critics, arguments.team_config)
    if loaded.config.price_list:
        lists.load(loaded.config.price_list)
    for warning in loaded.warnings:
        print(warning, file=sys.stderr)
    if arguments.strict and loaded.warnings:
        return 2
    policies = ", ".join(policy.name for policy in loaded.config.policies)
    upstreams = ", ".join(loaded.config.upstreams) or "none"
    print(f"ok: policies {policies}; upstreams {upstreams}")
    return 0
