"""The flags of the commands that act on a running sidecar. Each is named for its key in the body of the request.

Amounts stay text, so that the sidecar alone reads them, in its own currency and with its own errors.
"""

from argparse import Action, ArgumentError, ArgumentParser, ArgumentTypeError, Namespace
from typing import Any

from runbrake.cli import labels
from runbrake.cli.shared_flags import add_admin, add_flag, add_id

OF_A_TRAJECTORY: tuple[str, ...] = ("steps", "cost", "tokens", "duration", "tool_calls", "tools", "rules", "pending")
OF_A_BUDGET: tuple[str, ...] = ("by", "cost", "calls")
"""The keys of the two kinds of grant."""


class _Gather(Action):
    """Gathers the pairs of a repeated flag into one mapping."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, values: Any, flag: str | None = None) -> None:
        gathered = getattr(namespace, self.dest) or {}
        for key, value in values:
            if key in gathered:
                raise ArgumentError(self, f"{key!r} is given twice, and can have only one value")
            gathered[key] = value
        setattr(namespace, self.dest, gathered)


def _calls(text: str) -> list[tuple[str, str]]:
    name, _, count = text.rpartition("=")
    if not name.strip():
        raise ArgumentTypeError(f"{text!r} is not NAME=N")
    return [(name.strip(), count)]


def _one_line(text: str) -> str:
    # A shell turns a variable that is not set into empty text, which must not pass for a flag that was left out.
    if not text.strip() or not text.isprintable():
        raise ArgumentTypeError("expected some text, on one line")
    return text


def _add_signature(command: ArgumentParser, actor: str = "who does it; by default your login name") -> None:
    command.add_argument("--note", metavar="TEXT", help="why; it is kept on record, and the agent may be told it")
    add_flag(command, "actor", "NAME", actor)


def _add_pending(command: ArgumentParser, meaning: str) -> None:
    command.add_argument("--pending", metavar="ID", type=_one_line, help=meaning)


def _add_idempotency_key(command: ArgumentParser) -> None:
    meaning = "for a script that may try again: repeats with one key count once"
    command.add_argument("--idempotency-key", metavar="KEY", type=_one_line, help=meaning)


def for_stop_or_resume(command: ArgumentParser) -> None:
    add_id(command)
    _add_signature(command, "who does it")


def for_decision(command: ArgumentParser) -> None:
    add_id(command)
    _add_pending(command, "what to decide on, as `runbrake pending` names it; needed if several things wait")
    _add_signature(command)


def for_grant(grant: ArgumentParser) -> None:
    add_admin(grant)
    whom = grant.add_mutually_exclusive_group(required=True)
    whom.add_argument("id", metavar="ID", nargs="?", help="a trajectory")
    whom.add_argument("--budget", metavar="NAME", type=_one_line, help="a shared budget, in place of a trajectory")
    grant.add_argument("--cost", metavar="X", help="money to add, such as 2.50")
    grant.add_argument("--steps", metavar="N", help="steps to add")
    grant.add_argument("--tokens", metavar="N", help="tokens to add, such as 200k")
    grant.add_argument("--duration", metavar="DURATION", help="time to add, such as 10m")
    grant.add_argument("--tool-calls", metavar="N", help="calls of any tool to add")
    meaning = "calls of one tool to add; may be repeated"
    grant.add_argument("--tools", "--tool", metavar="NAME=N", action=_Gather, type=_calls, help=meaning)
    meaning = "calls to add under one of the policy's rules; may be repeated"
    grant.add_argument("--rules", "--rule", metavar="NAME=N", action=_Gather, type=_calls, help=meaning)
    _add_pending(grant, "grant only if this pause is still open, so that two people's answers count once")
    meaning = "which counter of the budget, such as label.team=research; may be repeated"
    grant.add_argument("--by", metavar="K=V", action=_Gather, type=labels.several, help=meaning)
    grant.add_argument("--calls", metavar="N", help="calls to add to the budget")
    _add_idempotency_key(grant)
    _add_signature(grant)


def check_grant(parser: ArgumentParser, arguments: Namespace) -> None:
    """Exit if a flag belongs to the other kind of grant."""
    own, other, whom = OF_A_TRAJECTORY, OF_A_BUDGET, "a trajectory's ID"
    if arguments.budget:
        own, other, whom = OF_A_BUDGET, OF_A_TRAJECTORY, "--budget"
    for key in other:
        if key not in own and getattr(arguments, key) is not None:
            parser.error(f"grant: --{key.replace('_', '-')} does not go with {whom}")


def for_freeze(freeze: ArgumentParser) -> None:
    add_admin(freeze)
    meaning = "a label that a trajectory must have; may be repeated, and then it must have all"
    freeze.add_argument(
        "--labels", "--label", metavar="K=V", action=_Gather, type=labels.several, required=True, help=meaning
    )
    freeze.add_argument("--for", metavar="DURATION", required=True, help="how long, such as 1h")
    _add_idempotency_key(freeze)
    _add_signature(freeze)


def for_unfreeze(unfreeze: ArgumentParser) -> None:
    add_id(unfreeze)
    _add_signature(unfreeze)
