"""The admin listener's routes. Probes and metrics are open; all else needs the token."""

import hmac
from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client.exposition import choose_encoder

from runbrake.admin import views
from runbrake.admin.metrics import Metrics
from runbrake.store.base import StoreError
from runbrake.store.journal import Journal

_OPEN = ("/healthz", "/readyz", "/metrics")


def _error(status: int, message: str, headers: dict[str, str] | None = None) -> web.Response:
    return web.json_response({"error": message}, status=status, headers=headers)


class Admin:
    def __init__(self, journal: Journal, metrics: Metrics, token: str | None, accepting: Callable[[], bool]) -> None:
        self._journal = journal
        self._metrics = metrics
        self._token = token
        self._accepting = accepting

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guard])
        app.router.add_get("/healthz", self._healthz)
        app.router.add_get("/readyz", self._readyz)
        app.router.add_get("/metrics", self._scrape)
        app.router.add_get("/api/trajectories/{id:[^/]+}", self._trajectory)
        return app

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in _OPEN and (problem := self._why_not(request)):
            return _error(401, problem, {"WWW-Authenticate": "Bearer"})
        try:
            return await handler(request)
        except StoreError as error:
            return _error(503, str(error))

    def _why_not(self, request: web.Request) -> str | None:
        if not self._token:
            return "the API is off: set RUNBRAKE_ADMIN_TOKEN and restart runbrake"
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and hmac.compare_digest(given.encode("utf-8", "replace"), self._token.encode()):
            return None
        return "send the header `Authorization: Bearer $RUNBRAKE_ADMIN_TOKEN`"

    async def _healthz(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readyz(self, _: web.Request) -> web.Response:
        if not self._accepting():
            return _error(503, "runbrake is not taking requests")
        await self._journal.check()
        return web.Response(text="ready\n")

    async def _scrape(self, request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(self._metrics.registry), headers={"Content-Type": content_type})

    async def _trajectory(self, request: web.Request) -> web.Response:
        trajectory = request.match_info["id"]
        if not trajectory.isascii() or not (records := await self._journal.read(trajectory)):
            return _error(404, "no trajectory has this id")
        return web.json_response(views.trajectory(trajectory, records))
