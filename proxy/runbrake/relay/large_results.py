"""Cleans a tool's result within bounds, however large it is."""

from msgspec.structs import replace

from runbrake import log
from runbrake.core.events import Cleaning
from runbrake.formats import bulk
from runbrake.history import cleaning


def is_too_intricate(text: str, rules: Cleaning) -> bool:
    """`keep` and `cut_stack_traces` make an object of each value in a text, and the latter also of each line."""
    if len(text) < bulk.MAX_VALUES or not (rules.keep or rules.traces):
        return False
    if rules.traces and text.count("\n") + text.count("\\n") >= bulk.MAX_VALUES:
        return True
    return bulk.has_many_values(text.encode("utf-8", "replace"))


def cleaned(text: str, rules: Cleaning, trajectory: str, tool: str) -> str:
    """Apply the rules or, where that would take too much, only their bound on the size."""
    if is_too_intricate(text, rules):
        log.warning("result_too_large_to_clean", trajectory=trajectory, tool=tool)
        rules = replace(rules, keep=None, traces=False)
    return cleaning.cleaned(text, rules)
