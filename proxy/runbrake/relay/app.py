"""Routes each request, and turns whatever goes wrong into an error that its client can read."""

import asyncio
from contextlib import suppress

from aiohttp import web

from runbrake import log
from runbrake.config.schema import MODEL_KINDS, Config
from runbrake.core.faults import Cause, Fault
from runbrake.formats import routes
from runbrake.formats.mcp import messages as mcp
from runbrake.relay import http_tool, mcp_tool, problems, provider
from runbrake.relay.bodies import Upload
from runbrake.relay.context import RequestContext
from runbrake.relay.identity import clients, given
from runbrake.relay.response_writer import ResponseWriter
from runbrake.relay.services import Services
from runbrake.relay.upstream import target

MAX_REQUESTS = 4096
_CLIENT_LEFT = 499


class Relay:
    def __init__(self, services: Services) -> None:
        self.draining = False
        self._services = services
        self._active = 0

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        config = self._services.live.config
        writer = ResponseWriter(request)
        upload = Upload(self._services.bodies, request)
        self._active += 1
        try:
            await self._carry(self._identify(config, request, upload, writer))
        except Fault as fault:
            # The traceback's frames hold the body, and may hold the fault in turn.
            await _report(config, request, writer, fault.with_traceback(None))
        except ConnectionError:
            writer.abort()
        except Exception:  # noqa: BLE001
            # The request fails, since one that passed after a bug in a check would pass unchecked.
            await _report(config, request, writer, problems.internal_error(writer.trajectory))
        finally:
            self._active -= 1
            upload.release()
            writer.stop_keep_alive()
        if writer.response is None:
            return web.Response(status=_CLIENT_LEFT)
        return writer.response

    def _identify(
        self, config: Config, request: web.BaseRequest, upload: Upload, writer: ResponseWriter
    ) -> RequestContext:
        # The id is read first, so that even a 404 names the trajectory.
        trajectory = given.trajectory_id(config.trajectories.header, request.headers, request.raw_path)
        if trajectory:
            writer.trajectory = trajectory
        found = target.find(config, request.raw_path)
        if not trajectory:
            trajectory = clients.run_id(request.headers, to_a_model=found.upstream.kind in MODEL_KINDS)
            if trajectory:
                writer.trajectory = given.checked_id(trajectory)
        access = self._services.client.access
        is_identified = trajectory is not None
        return RequestContext(
            self._services, config, access, request, found, upload, writer, is_identified, request.headers
        )

    async def _carry(self, context: RequestContext) -> None:
        request = context.request
        if self.draining:
            raise Fault(Cause.SHUTTING_DOWN, "runbrake is shutting down")
        if self._active > MAX_REQUESTS:
            problem = f"runbrake is carrying {MAX_REQUESTS:,} requests, which is its most; try again"
            raise Fault(Cause.OVERLOADED, problem)
        if request.headers.get("Upgrade", "").lower() == "websocket":
            raise Fault(Cause.NO_UPGRADE, "runbrake cannot meter a WebSocket; use HTTP")

        await context.read_body()
        kind = context.target.upstream.kind
        if kind == "mcp":
            await mcp_tool.relay(context)
        elif kind == "http":
            await http_tool.relay(context)
        else:
            await provider.relay(context, routes.classify(kind, request.method, context.target.path))
        if context.overhead:
            self._services.on_overhead(kind, context.overhead)

    async def drain(self, seconds: float) -> None:
        """Refuse new requests, and give those under way time to finish."""
        self.draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._active:
                    await asyncio.sleep(0.02)


async def _report(config: Config, request: web.BaseRequest, writer: ResponseWriter, fault: Fault) -> None:
    """Answer with the fault, in the shape of the request's upstream."""
    problem = problems.of_fault(writer.trajectory, fault)
    # A policy's refusal opens no trajectory, so nothing but this line would show it.
    if fault.cause.status is None:
        log.warning("request_refused", trajectory=writer.trajectory, code=fault.cause.code, problem=fault.problem)
    try:
        upstream = target.find(config, request.raw_path).upstream
    except Fault:
        upstream = None

    if upstream and upstream.kind == "mcp":
        problems.answer(writer, problem, mcp.error(problem), problems.MCP_REFUSAL_STATUS)
    elif upstream and upstream.kind == "http":
        document = {"error": problem.code, "observation": problem.message, "runbrake": problem.details}
        problems.answer(writer, problem, document, upstream.refusal_status)
    else:
        wire = routes.format_for(upstream.kind if upstream else None, request.path)
        with suppress(ConnectionError):
            await problems.tell_model_client(writer, wire, problem)
