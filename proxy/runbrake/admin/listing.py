"""`/api/trajectories` and `/api/overview`."""

import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections import Counter
from collections.abc import Collection
from itertools import count

from multidict import MultiMapping

from runbrake import money
from runbrake.admin import views
from runbrake.config.schema import Config
from runbrake.config.values import read_count, read_duration, suggestion
from runbrake.core.faults import Cause, Fault
from runbrake.core.types import Outcome, clean
from runbrake.store.catalog import SORTS, Catalog, Filter, Scale

MAX_PAGE = 1000
MOST_BINS = 30
OUTLIERS = 0.02
"""The share of trajectories that may lie beyond a histogram's scale, so that one runaway does not flatten it."""
_TRUTHS = ("live", "refused", "shadowed")
_FILTERS = ("state", "outcome", "policy", "label", "id", "since", *_TRUTHS)


def _one_of(name: str, value: str, known: Collection[str]) -> str:
    if value not in known:
        raise Fault(Cause.BAD_REQUEST, f"unknown {name} {value[:40]!a}; {suggestion(value, list(map(str, known)))}")
    return value


def _filter(given: MultiMapping[str], now: float, also: tuple[str, ...] = ()) -> Filter:
    def words(name: str, known: Collection[str]) -> list[str]:
        listed = (word.strip().lower() for value in given.getall(name, ()) for word in value.split(","))
        return list({_one_of(name, word, known) for word in listed if word})

    for key in given:
        _one_of("parameter", key, (*_FILTERS, *also))
    labels = [clean(label).partition("=") for label in given.getall("label", ())]
    if not all(mark for _, mark, _ in labels):
        raise Fault(Cause.BAD_REQUEST, "`label` is KEY=VALUE")
    try:
        since = now - read_duration(given["since"]) if "since" in given else 0
    except ValueError as error:
        raise Fault(Cause.BAD_REQUEST, f"`since`: {error}") from None
    return Filter(
        words("state", ("active", "answered", "stopped")),
        words("outcome", list(Outcome)),
        list(map(clean, given.getall("policy", ()))),
        [(key, value) for key, _, value in labels],
        clean(given.get("id", "")),
        since,
        *(
            _one_of(name, given[name].lower(), ("true", "false")) == "true" if name in given else None
            for name in _TRUTHS
        ),
    )


async def page(catalog: Catalog, given: MultiMapping[str], now: float) -> dict[str, object]:
    where, sort = _filter(given, now, ("sort", "limit", "after")), _one_of("sort", given.get("sort", "last"), SORTS)
    try:
        limit = read_count(given.get("limit", "100"))
        value, name = json.loads(urlsafe_b64decode(given["after"])) if "after" in given else (0, "")
        if not (0 < limit <= MAX_PAGE and isinstance(value, int | float) and 0 <= value < 2**63 and name.isascii()):
            raise ValueError
    except (ValueError, TypeError, AttributeError):
        raise Fault(Cause.BAD_REQUEST, f"`limit` is from 1 to {MAX_PAGE}, and `after` is a page's `next`") from None
    found = await catalog.page(where, sort, (value, name) if name else None, limit + 1)
    cursor = [getattr(found[limit - 1], sort), found[limit - 1].id] if found[limit:] else None
    return {
        "trajectories": [views.row(each) for each in found[:limit]],
        "next": cursor and urlsafe_b64encode(json.dumps(cursor).encode()).decode(),
    }


def _scale(largest: int, limits: Collection[int]) -> Scale:
    """It reaches each limit, unless that is over ten times the largest value."""
    top = max([largest, 1, *(limit for limit in limits if limit <= 10 * largest)])
    width = next(size for power in count() for digit in (1, 2, 5) if (size := digit * 10**power) * MOST_BINS >= top)
    return Scale(width, -(-top // width))


def _histogram(column: str, scale: Scale, counts: Counter[int], limits: dict[str, int]) -> dict[str, object]:
    shown = int if column == "steps" else money.text
    bins = [{"up_to": shown(n * scale.width), "count": counts[n]} for n in range(1, scale.bins + 1)]
    beyond = counts[scale.bins + 1]
    return {
        "bins": [*bins, {"up_to": None, "count": beyond}] if beyond else bins,
        "limits": [{"policy": name, "limit": shown(limit)} for name, limit in limits.items()],
    }


async def overview(catalog: Catalog, config: Config, given: MultiMapping[str], now: float) -> dict[str, object]:
    where = _filter(given, now)
    totals = await catalog.totals(where)
    trajectories = sum(number for _, number, _ in totals)
    policies = [each for each in config.policies if not where.policies or each.name in where.policies]
    limits, scales = {}, {}
    for column in ("steps", "cost"):
        limits[column] = {each.name: limit for each in policies if (limit := getattr(each.limits, column)) is not None}
        largest = await catalog.largest(where, column, skip=int(OUTLIERS * trajectories))
        scales[column] = _scale(largest, limits[column].values())
    counts = await catalog.histograms(where, scales)
    return {
        "count": trajectories,
        "cost": money.text(sum(cost for _, _, cost in totals)),
        "outcomes": [{"outcome": name, "count": number, "cost": money.text(cost)} for name, number, cost in totals],
        "histograms": {column: _histogram(column, scales[column], counts[column], limits[column]) for column in scales},
    }
