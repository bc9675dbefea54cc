"""The admin listener's routes. Probes and metrics are open; all else needs the token."""

import hmac
import json
from collections.abc import Callable
from dataclasses import dataclass, field

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client.exposition import choose_encoder

from runbrake.admin import actions, spend, views
from runbrake.admin.gauges import StoreGauges
from runbrake.admin.metrics import Metrics
from runbrake.config.schema import Config
from runbrake.core.draft import Draft
from runbrake.core.events import Opened
from runbrake.core.faults import Cause, Fault
from runbrake.store.journal import Journal

_OPEN = ("/healthz", "/readyz", "/metrics")


def _error(status: int, message: str, headers: dict[str, str] | None = None) -> web.Response:
    return web.json_response({"error": message}, status=status, headers=headers)


@dataclass
class Admin:
    config: Config
    journal: Journal
    metrics: Metrics
    tenant: str
    token: str | None = field(repr=False)
    accepting: Callable[[], bool]
    needs_store: bool

    def __post_init__(self) -> None:
        self._gauges = StoreGauges(self.config, self.journal)
        self.metrics.registry.register(self._gauges)

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guard])
        app.router.add_get("/healthz", self._healthz)
        app.router.add_get("/readyz", self._readyz)
        app.router.add_get("/metrics", self._scrape)
        app.router.add_get("/api/trajectories/{id:[^/]+}", self._trajectory)
        app.router.add_post("/api/trajectories/{id:[^/]+}/{action:stop|resume|verdict}", self._act)
        app.router.add_get("/api/budgets", self._budgets)
        app.router.add_get("/api/spend", self._spend)
        return app

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in _OPEN and (problem := self._why_not(request)):
            return _error(401, problem, {"WWW-Authenticate": "Bearer"})
        try:
            return await handler(request)
        except Fault as fault:
            return _error(fault.cause.status or 400, str(fault))

    def _why_not(self, request: web.Request) -> str | None:
        if not self.token:
            return "the API is off: set RUNBRAKE_ADMIN_TOKEN and restart runbrake"
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and hmac.compare_digest(given.encode("utf-8", "replace"), self.token.encode()):
            return None
        return "send the header `Authorization: Bearer $RUNBRAKE_ADMIN_TOKEN`"

    async def _healthz(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readyz(self, _: web.Request) -> web.Response:
        if not self.accepting():
            return _error(503, "runbrake is not taking requests")
        if self.needs_store:
            await self.journal.health.check()
        return web.Response(text="ready\n")

    async def _scrape(self, request: web.Request) -> web.Response:
        await self._gauges.refresh()
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(self.metrics.registry), headers={"Content-Type": content_type})

    async def _trajectory(self, request: web.Request) -> web.Response:
        trajectory = request.match_info["id"]
        records = await self.journal.read(trajectory) if trajectory.isascii() else []
        if not any(isinstance(event, Opened) for record in records for event in record.events):
            return _error(404, "no trajectory has this id")
        return web.json_response(views.trajectory(trajectory, records, self.journal.clock()))

    async def _act(self, request: web.Request) -> web.Response:
        trajectory, action = request.match_info["id"], request.match_info["action"]
        try:
            decide = actions.decision(action, json.loads((await request.read()).strip() or b"{}"))
        except (ValueError, RecursionError):
            raise Fault(Cause.BAD_REQUEST, "the body is not JSON") from None

        def named(draft: Draft) -> None:
            draft.revision = self.config.revision
            decide(draft)

        await self.journal.decide(trajectory.encode("ascii", "backslashreplace").decode(), named)
        if action == "stop":
            await self.journal.tell_of_kill(trajectory)
        return await self._trajectory(request)

    async def _budgets(self, _: web.Request) -> web.Response:
        async with self.journal.health.watch():
            current = await self.journal.books.current(self.journal.clock())
        budgets = [views.budget(self.config.budgets[slot.budget], slot, level) for slot, level in current]
        return web.json_response({"currency": self.config.currency, "budgets": budgets})

    async def _spend(self, request: web.Request) -> web.Response:
        query = spend.read_query(request.query, self.journal.clock())
        report = await spend.report(self.journal, query, self.tenant)
        return web.json_response({"currency": self.config.currency, **report})
