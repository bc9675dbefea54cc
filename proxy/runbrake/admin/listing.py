"""`/api/trajectories` and `/api/overview`."""

import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Collection
from itertools import count

from multidict import MultiMapping

from runbrake import money
from runbrake.admin import views
from runbrake.config.schema import Config
from runbrake.config.values import read_count, read_duration, suggestion
from runbrake.core.faults import Cause, Fault
from runbrake.core.terms import Outcome, clean
from runbrake.store.catalog import SORTS, Catalog, Filter

MAX_PAGE = 1000
MOST_BINS = 30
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


async def overview(catalog: Catalog, config: Config, given: MultiMapping[str], now: float) -> dict[str, object]:
    """A histogram reaches the limits of the policies that it shows, unless one is over ten times the largest value."""
    where = _filter(given, now)
    policies = [each for each in config.policies if not where.policies or each.name in where.policies]
    histograms = {}
    for column, largest in zip(("steps", "cost"), await catalog.largest(where), strict=True):
        shown = int if column == "steps" else money.text
        limits = {each.name: limit for each in policies if (limit := getattr(each.limits, column)) is not None}
        top = max([largest, 1, *(limit for limit in limits.values() if limit <= 10 * largest)])
        width = next(size for power in count() for digit in (1, 2, 5) if (size := digit * 10**power) * MOST_BINS >= top)
        counts = await catalog.histogram(where, column, width)
        counts[1] = counts.get(1, 0) + counts.get(0, 0)
        histograms[column] = {
            "bins": [{"up_to": shown(n * width), "count": counts.get(n, 0)} for n in range(1, -(-top // width) + 1)],
            "limits": [{"policy": name, "limit": shown(limit)} for name, limit in limits.items()],
        }
    totals = await catalog.totals(where)
    return {
        "count": sum(number for _, number, _ in totals),
        "cost": money.text(sum(cost for _, _, cost in totals)),
        "outcomes": [{"outcome": name, "count": number, "cost": money.text(cost)} for name, number, cost in totals],
        "histograms": histograms,
    }
