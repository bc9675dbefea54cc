"""The API's routes for shared budgets: where they stand, and a person's grant to one counter."""

from typing import Self

from aiohttp import web
from pydantic import Field, StrictStr, model_validator

from runbrake import log
from runbrake.admin import bodies, views
from runbrake.config.budgets import Budget, Unit
from runbrake.config.live import Live
from runbrake.config.values import Count, Money, suggestion
from runbrake.core.accounting.budgets import MAX_VALUE, BudgetGrant, Slot, is_usable
from runbrake.core.faults import Cause, Fault
from runbrake.store import budget_grants
from runbrake.store.journal import Journal


class Grant(bodies.Signed):
    by: dict[str, StrictStr] = Field(default_factory=dict)
    cost: Money = 0
    calls: Count = 0

    @model_validator(mode="after")
    def _adds_to_one_unit(self) -> Self:
        if bool(self.cost) == bool(self.calls):
            raise ValueError("a budget's grant has either `cost` or `calls`, above zero")
        return self

    @property
    def unit(self) -> Unit:
        return "calls" if self.calls else "cost"

    def slot_in(self, name: str, budget: Budget, now: float) -> Slot:
        """Return the counter that is meant. Raise a Fault if the budget can have none such."""
        if self.unit not in budget.units:
            raise Fault(Cause.BAD_REQUEST, f"the budget {name!r} limits `{budget.units[0]}`, and not `{self.unit}`")
        by = {_as_in_the_config(key): value for key, value in self.by.items()}
        if by.keys() != set(budget.by) or len(by) != len(self.by):
            if not budget.by:
                raise Fault(Cause.BAD_REQUEST, f"the budget {name!r} is not split, so leave `by` out")
            keys = ", ".join(budget.by)
            raise Fault(Cause.BAD_REQUEST, f"the budget {name!r} is split by {keys}, so `by` has exactly those keys")
        for key, value in by.items():
            if not is_usable(value):
                raise Fault(Cause.BAD_REQUEST, f"`by`: {key} needs a value of 1 to {MAX_VALUE} characters on one line")
        return Slot.of(name, budget, self.unit, {key: by[key] for key in budget.by}, now)


def _as_in_the_config(key: str) -> str:
    if key.lower().startswith("header."):
        return key.lower()
    return key


class BudgetRoutes:
    def __init__(self, live: Live, journal: Journal) -> None:
        self._live = live
        self._journal = journal

    def add_to(self, app: web.Application) -> None:
        app.router.add_get("/api/budgets", self._list)
        app.router.add_post("/api/budgets/{name:[^/]+}/grant", self._grant)

    async def _list(self, _: web.Request) -> web.Response:
        async with self._journal.health.watch():
            current = await self._journal.standings.current(self._journal.clock())
        budgets = [views.budget(standing) for standing in current]
        return web.json_response({"currency": self._live.config.currency, "budgets": budgets})

    async def _grant(self, request: web.Request) -> web.Response:
        journal = self._journal
        config = self._live.config
        name = request.match_info["name"]
        budget = config.budgets.get(name)
        if not budget:
            hint = suggestion(name, list(config.budgets)) if config.budgets else "the config has none"
            raise Fault(Cause.NOT_FOUND, f"no budget has this name; {hint}")
        body = await bodies.read(request, Grant, "grant", config.currency)

        now = journal.clock()
        slot = body.slot_in(name, budget, now)
        ends = now + slot.window if slot.window else slot.ends
        granted = BudgetGrant(now, ends, body.cost or body.calls, body.note, body.actor)
        async with journal.health.watch():
            is_new = await budget_grants.grant(journal.store, slot, granted, bodies.idempotency_key(request))
        remarks: dict[str, object] = {}
        if is_new:
            log.info("budget_granted", budget=name, by=slot.by, unit=slot.unit, **views.budget_grant(slot, granted))
        else:
            remarks = {"repeated": True, "notice": "this grant was made before, and counts once"}

        async with journal.health.watch():
            standing = await journal.standings.of(budget, slot, now)
        return web.json_response({"currency": config.currency} | views.budget(standing) | remarks)
