"""`/api/spend`: sums of the daily ledger."""

import calendar
import re
from collections import defaultdict
from datetime import date, timedelta
from typing import NamedTuple

from multidict import MultiMapping

from runbrake import money
from runbrake.core.accounting.ledger import Account, Spend, day_of
from runbrake.core.faults import Cause, Fault
from runbrake.store.journal import Journal

MAX_DAYS = 400
MAX_DIMENSIONS = 8
_PARAMETERS = ("by", "month", "from", "to")


class Query(NamedTuple):
    by: list[str]
    first: date
    last: date


def read_query(given: MultiMapping[str], now: float) -> Query:
    if unknown := [key for key in given if key not in _PARAMETERS]:
        raise Fault(Cause.BAD_REQUEST, f"unknown parameter {unknown[0][:40]!a}; expected {', '.join(_PARAMETERS)}")
    by = list(
        dict.fromkeys(name.strip() for value in given.getall("by", ()) for name in value.split(",") if name.strip())
    )
    if len(by) > MAX_DIMENSIONS:
        raise Fault(Cause.BAD_REQUEST, f"`by` takes at most {MAX_DIMENSIONS} names")
    if "from" in given or "to" in given:
        if "month" in given:
            raise Fault(Cause.BAD_REQUEST, "give `month`, or `from` and `to`, and not both")
        last = _date("to", given.get("to", day_of(now)), "YYYY-MM-DD")
        first = _date("from", given.get("from", last.replace(day=1).isoformat()), "YYYY-MM-DD")
    else:
        first = _date("month", given.get("month", day_of(now)[:7]) + "-01", "YYYY-MM")
        last = first.replace(day=calendar.monthrange(first.year, first.month)[1])
    if not 0 <= (last - first).days < MAX_DAYS:
        raise Fault(Cause.BAD_REQUEST, f"`from` must not be after `to`, nor {MAX_DAYS} days or more before it")
    return Query(by, first, last)


def _date(name: str, text: str, form: str) -> date:
    found = re.fullmatch(r"(\d{4})-(\d\d?)-(\d\d?)", text.strip())
    try:
        return date(*map(int, found.groups() if found else (0, 0, 0)))
    except ValueError:
        raise Fault(Cause.BAD_REQUEST, f"`{name}` must be a date of the form {form}") from None


async def report(journal: Journal, query: Query, tenant: str) -> dict[str, object]:
    await journal.flush()
    sums: dict[tuple[str, ...], Spend] = defaultdict(Spend)
    total = Spend()
    for offset in range((query.last - query.first).days + 1):
        day = (query.first + timedelta(days=offset)).isoformat()
        async with journal.health.watch():
            rows = await journal.store.ledger(day)
        for key, spend in rows.items():
            account = Account.from_key(key)
            own = {"day": day, "tenant": tenant, "policy": account.policy, "model": account.model, "tool": account.tool}
            group = tuple(own.get(name, account.labels.get(name.removeprefix("label."), "")) for name in query.by)
            sums[group], total = sums[group].plus(spend), total.plus(spend)
    ordered = sorted(sums.items(), key=lambda row: row[0] if "day" in query.by else (-row[1].cost, row[0]))
    return {
        "from": query.first.isoformat(),
        "to": query.last.isoformat(),
        "by": query.by,
        "rows": [
            {"by": dict(zip(query.by, group, strict=True)), **_shown(spend)} for group, spend in ordered if any(spend)
        ],
        "total": _shown(total),
    }


def _shown(spend: Spend) -> dict[str, object]:
    return {
        "cost": money.text(spend.cost),
        "estimated": money.text(spend.estimated),
        "calls": spend.calls,
        "tokens": {"input": spend.input, "output": spend.output},
    }
