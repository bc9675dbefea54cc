"""Routes each request, and turns whatever goes wrong into an error that its client can read."""

import asyncio
import secrets
from contextlib import suppress

from aiohttp import web

from runbrake import log
from runbrake.config.schema import MODEL_KINDS
from runbrake.core.faults import Cause, Fault
from runbrake.formats import routes
from runbrake.formats.mcp import messages as mcp
from runbrake.relay import http_tool, mcp_tool, problems, provider, target
from runbrake.relay.bodies import Upload
from runbrake.relay.context import RequestContext
from runbrake.relay.identity import clients
from runbrake.relay.response_writer import ResponseWriter
from runbrake.relay.services import Services

MAX_REQUESTS = 4096


class Relay:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._active = 0
        self.draining = False

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        config, access = self._services.live.config, self._services.client.access
        writer = ResponseWriter(request, f"auto-{secrets.token_hex(12)}")
        upload = Upload(self._services.bodies, request)
        found = None
        self._active += 1
        try:
            try:
                given = target.given_id(config.trajectories.header, request.headers, request.raw_path)
                writer.trajectory = given or writer.trajectory
            finally:  # a bad id is answered in its upstream's shape
                found = target.find(config, request.raw_path)
            given = given or target.checked_id(clients.run_id(request.headers, found.upstream.kind in MODEL_KINDS))
            writer.trajectory = given or writer.trajectory
            context = RequestContext(
                self._services, config, request, found, upload, writer, given is not None, access=access
            )
            await self._carry(context)
            if context.overhead:
                self._services.on_overhead(found.upstream.kind, context.overhead)
        except Fault as fault:
            fault.__traceback__ = None  # its frames hold the body, and may hold the fault in turn
            await _report(request, writer, found, fault)
        except ConnectionError:
            writer.abort()  # the agent has left
        except Exception:  # noqa: BLE001
            # The request fails: one that passed after a fault in a check would pass unchecked.
            log.logger.exception("internal_error", extra={"fields": {"trajectory": writer.trajectory}})
            await _report(request, writer, found, Fault(Cause.INTERNAL, "see runbrake's log"))
        finally:
            self._active -= 1
            upload.release()
            writer.stop_keep_alive()
        return web.Response(status=499) if writer.response is None else writer.response

    async def _carry(self, context: RequestContext) -> None:
        request, kind = context.request, context.target.upstream.kind
        if self.draining:
            raise Fault(Cause.SHUTTING_DOWN, "runbrake is shutting down")
        if self._active > MAX_REQUESTS:
            raise Fault(
                Cause.OVERLOADED, f"runbrake is carrying {MAX_REQUESTS:,} requests, which is its most; try again"
            )
        if request.headers.get("Upgrade", "").lower() == "websocket":
            raise Fault(Cause.NO_UPGRADE, "runbrake cannot meter a WebSocket; use HTTP")
        await context.read_body()
        if kind == "mcp":
            await mcp_tool.relay(context)
        elif kind == "http":
            await http_tool.relay(context)
        else:
            await provider.relay(context, routes.classify(kind, request.method, context.target.path))

    async def drain(self, seconds: float) -> None:
        """Refuses new requests, and gives those under way time to finish."""
        self.draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._active:
                    await asyncio.sleep(0.02)


async def _report(request: web.BaseRequest, writer: ResponseWriter, found: target.Target | None, fault: Fault) -> None:
    problem = problems.of_fault(writer.trajectory, fault)
    if fault.cause.status is None:  # it opens no trajectory, so nothing else would show it
        log.warning("request_refused", trajectory=writer.trajectory, code=fault.cause.code, problem=fault.problem)
    kind = found.upstream.kind if found else None
    if kind == "mcp":
        problems.answer(writer, problem, mcp.error(problem), 403)
    elif found and kind == "http":
        document = {"error": problem.code, "observation": problem.message, "runbrake": problem.details}
        problems.answer(writer, problem, dict(document), found.upstream.refusal_status)
    else:
        with suppress(ConnectionError):
            await problems.tell_model_client(writer, routes.format_for(kind, request.path), problem)
