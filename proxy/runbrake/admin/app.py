"""The admin listener's routes. Probes, metrics and the dashboard's own files are open; all else needs the token."""

import hmac
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client.exposition import choose_encoder

from runbrake.admin import actions, bodies, dashboard, decided_view, listing, relatives, spend, timeline, views
from runbrake.admin.budget_routes import BudgetRoutes
from runbrake.admin.freeze_routes import FreezeRoutes
from runbrake.admin.gauges import StoreGauges
from runbrake.admin.metrics import Metrics
from runbrake.admin.waste_routes import WasteRoutes
from runbrake.config.live import Live
from runbrake.config.schema import Config
from runbrake.core.faults import Fault
from runbrake.store.catalog import Catalog
from runbrake.store.journal import Journal

_VIEWS = {"": views.events, "timeline": timeline.of, "export": views.export, "decided": decided_view.of}
_OPEN_PATHS = ("/healthz", "/readyz", "/metrics", *dashboard.PATHS)


def _id_in(request: web.Request) -> str:
    trajectory = request.match_info["id"]
    if not trajectory.isascii():
        raise actions.no_such_trajectory()
    return trajectory


def _error(status: int, message: str, headers: dict[str, str] | None = None) -> web.Response:
    return web.json_response({"error": message}, status=status, headers=headers)


def _has_token(request: web.Request, token: str | None) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    if not token or scheme.lower() != "bearer":
        return False
    return hmac.compare_digest(given.encode("utf-8", "replace"), token.encode())


@dataclass
class Admin:
    live: Live
    journal: Journal
    catalog: Catalog
    metrics: Metrics
    tenant: str
    token: str | None = field(repr=False)
    accepting: Callable[[], bool]
    needs_store: bool
    """Whether the sidecar is unready while its store is down."""
    before_a_scrape: Callable[[], Awaitable[None]]
    read_token: str | None = field(default=None, repr=False)
    is_a_console: bool = False

    def __post_init__(self) -> None:
        self._gauges = StoreGauges(self.live, self.journal, self.is_a_console)
        self.metrics.registry.register(self._gauges)

    @property
    def config(self) -> Config:
        return self.live.config

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guard])
        app.router.add_get("/healthz", self._healthz)
        app.router.add_get("/readyz", self._readyz)
        app.router.add_get("/metrics", self._scrape)
        app.router.add_get("/api/status", self._status)
        app.router.add_get("/api/overview", self._overview)
        app.router.add_get("/api/trajectories", self._list)
        app.router.add_get("/api/trajectories/{id:[^/]+}", self._trajectory)
        app.router.add_get("/api/trajectories/{id:[^/]+}/{view:timeline|export|decided}", self._trajectory)
        app.router.add_post("/api/trajectories/{id:[^/]+}/{action:" + "|".join(actions.ACTIONS) + "}", self._act)
        app.router.add_get("/api/pending", self._pending)
        app.router.add_get("/api/spend", self._spend)
        BudgetRoutes(self.live, self.journal).add_to(app)
        FreezeRoutes(self.live, self.journal, self.catalog).add_to(app)
        WasteRoutes(self.live, self.journal, self.catalog).add_to(app)
        dashboard.add_to(app)
        return app

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if self._may_only_read(request):
            if request.method not in ("GET", "HEAD"):
                return _error(403, "RUNBRAKE_READ_TOKEN may only read; this takes RUNBRAKE_ADMIN_TOKEN")
        elif request.path not in _OPEN_PATHS:
            problem = self._token_problem(request)
            if problem:
                return _error(401, problem, {"WWW-Authenticate": "Bearer"})
        if request.method not in ("GET", "HEAD"):
            # It may be a grant.
            self._gauges.note_a_change()
        try:
            return await handler(request)
        except Fault as fault:
            return _error(fault.cause.status or 400, str(fault))

    def _may_only_read(self, request: web.Request) -> bool:
        return _has_token(request, self.read_token)

    def _token_problem(self, request: web.Request) -> str | None:
        """Say why the request may not use the API, or return None if it may."""
        if not self.token and not self.read_token:
            return "the API is off: set RUNBRAKE_ADMIN_TOKEN and restart runbrake"
        if _has_token(request, self.token):
            return None
        if request.headers.get("Authorization", "").partition(" ")[2]:
            return "the token is not this sidecar's RUNBRAKE_ADMIN_TOKEN"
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
        await self.before_a_scrape()
        await self._gauges.refresh()
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(self.metrics.registry), headers={"Content-Type": content_type})

    async def _status(self, request: web.Request) -> web.Response:
        return web.json_response(views.status(self.live, self.tenant) | {"read_only": self._may_only_read(request)})

    async def _overview(self, request: web.Request) -> web.Response:
        found = await listing.overview(self.catalog, self.config, request.query, self.journal.clock())
        return web.json_response({"currency": self.config.currency, **found})

    async def _list(self, request: web.Request) -> web.Response:
        found = await listing.page(self.catalog, request.query, self.journal.clock())
        return web.json_response({"currency": self.config.currency, **found})

    async def _pending(self, request: web.Request) -> web.Response:
        found = await listing.waiting(self.catalog, self.journal, request.query)
        return web.json_response({"currency": self.config.currency, **found})

    async def _trajectory(self, request: web.Request, remarks: dict[str, object] | None = None) -> web.Response:
        trajectory = _id_in(request)
        records = await self.journal.read(trajectory)
        state = views.fold(records)
        if not state.exists:
            raise actions.no_such_trajectory()
        view = request.match_info.get("view", "")
        found = views.trajectory(trajectory, state, self.journal.clock())
        found |= views.conversations(records)
        if view == "timeline":
            found |= await relatives.of(found, self.catalog)
        return web.json_response(found | {"currency": self.config.currency} | _VIEWS[view](records) | (remarks or {}))

    async def _act(self, request: web.Request) -> web.Response:
        trajectory = _id_in(request)
        action = request.match_info["action"]
        body = await bodies.read(request, actions.ACTIONS[action], action, self.config.currency)
        setting = actions.Setting(self.config, bodies.idempotency_key(request))
        remarks = await self.journal.decide(trajectory, partial(body.decide, setting=setting))
        if action == "stop":
            # Any replica may have calls of this trajectory in flight, which it must cut.
            await self.journal.index.kills.tell(trajectory)
        return await self._trajectory(request, remarks)

    async def _spend(self, request: web.Request) -> web.Response:
        query = spend.read_query(request.query, self.journal.clock())
        report = await spend.report(self.journal, query, self.tenant, self.config.ledger.users)
        return web.json_response({"currency": self.config.currency, **report})
