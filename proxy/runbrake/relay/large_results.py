"""Cleans a tool's result within bounds, however large it is."""

from runbrake import log
from runbrake.core.events import Cleaning
from runbrake.history import cleaning


def cleaned(text: str, rules: Cleaning, trajectory: str, tool: str) -> str:
    """Apply the rules or, where that would take too much, only their bound on the size."""
    affordable = cleaning.affordable(text, rules)
    if affordable != rules:
        log.warning("result_too_large_to_clean", trajectory=trajectory, tool=tool)
    return cleaning.cleaned(text, affordable)
