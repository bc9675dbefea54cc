"""A budget's `per`: a calendar period in UTC, or a sliding window."""

import math
from datetime import UTC, datetime, timedelta

from runbrake.config.budgets import window_of

STEPS_A_WINDOW = 60
"""A window slides in so many steps. Spend counts for the whole window, and for up to one step more."""
_LENGTHS = {"hour": timedelta(hours=1), "day": timedelta(days=1), "week": timedelta(weeks=1)}


def period_start(per: str, now: float) -> float:
    """Return the start of the period that `now` is in, or of the window that ends at `now`."""
    window = window_of(per)
    if window:
        return now - window
    return _calendar_start(per, now).timestamp()


def period_end(per: str, now: float) -> float:
    """Return when that which is spent at `now` no longer counts."""
    window = window_of(per)
    if window:
        end_of_step = math.floor(now * STEPS_A_WINDOW / window) + 1
        return math.ceil((end_of_step + STEPS_A_WINDOW) * window * 1000 / STEPS_A_WINDOW) / 1000

    # These are whole numbers, since they are spelt out in stored keys.
    start = _calendar_start(per, now)
    if per == "month":
        # Four days after the 28th is in the next month, however long this one is.
        in_next_month = start.replace(day=28) + timedelta(days=4)
        return int(in_next_month.replace(day=1).timestamp())
    return int((start + _LENGTHS[per]).timestamp())


def _calendar_start(per: str, now: float) -> datetime:
    start = datetime.fromtimestamp(now, UTC).replace(minute=0, second=0, microsecond=0)
    if per != "hour":
        start = start.replace(hour=0)
    if per == "week":
        start -= timedelta(days=start.weekday())
    if per == "month":
        start = start.replace(day=1)
    return start
