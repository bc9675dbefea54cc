"""`runbrake suggest`."""

import sys
from argparse import Namespace
from collections.abc import Iterator

from runbrake.cli.api import Api, ApiError, filters
from runbrake.cli.recorded import Recorded
from runbrake.config.load import BUILT_IN, ConfigError, load
from runbrake.config.policy import Policy
from runbrake.config.schema import Config
from runbrake.core.faults import Fault
from runbrake.offline import written
from runbrake.offline.measures import Measurer, Run
from runbrake.offline.proposal import Proposal

_NEW = Policy(name="suggested")


def run(arguments: Namespace) -> int:
    if arguments.files and filters(arguments):
        print("runbrake: filters choose among stored trajectories, so they do not go with a file", file=sys.stderr)
        return 2
    try:
        config = load(arguments.config or BUILT_IN).config
    except ConfigError as error:
        print(error, file=sys.stderr)
        return 2
    settings, policy = written.settings(arguments.config or BUILT_IN), _policy(config, arguments.policy)
    if not arguments.config:  # the built-in policy is no rule of the user's, and its fallback price is a guess
        settings, policy = settings | {"policies": []}, _NEW
        config = config.model_copy(update={"unknown_model_price": None})
    measurer, recorded = Measurer(config, policy), Recorded(arguments.files)
    measured = (each for _, each in recorded.map(measurer.measure)) if arguments.files else _stored(arguments, measurer)
    runs = [each for each in measured if each.needs.steps or each.needs.tool_calls]
    if status := recorded.finish():
        return status
    if not runs:
        print("runbrake: found no trajectory with a step or a call, so there is nothing to go by", file=sys.stderr)
        return 2
    proposal = Proposal(runs, policy, settings, written.unresolved_policies(arguments.config or BUILT_IN))
    print("\n".join(proposal.lines()))
    for warning in proposal.warnings():
        print(f"runbrake: {warning}", file=sys.stderr)
    return 0


def _policy(config: Config, chosen: list[str]) -> Policy:
    """The one that the caps are added to."""
    named = config.policy_named(chosen[0]) if len(chosen) == 1 else None
    return named or (config.policies[0] if len(config.policies) == 1 else config.policy_named(_NEW.name) or _NEW)


def _stored(arguments: Namespace, measurer: Measurer) -> Iterator[Run]:
    try:
        yield from map(measurer.measure, Api(arguments.admin).exported(filters(arguments)))
    except Fault as fault:
        raise ApiError(f"cannot use the sidecar's exports: {fault.problem}") from None
