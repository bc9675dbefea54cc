"""Real tool servers: the MCP SDK's own, and a plain HTTP one."""

import asyncio
import socket
from contextlib import asynccontextmanager, nullcontext

import uvicorn
from aiohttp import web
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import CallToolResult, InputRequiredResult, TextContent
from pydantic import BaseModel

from tests.support.proxy import eventually


class Forecast(BaseModel):
    degrees: int


@asynccontextmanager
async def mcp_server(**options):
    """Yields its URL, and a list of what ran."""
    server, ran = MCPServer("docs", log_level="CRITICAL"), []

    @server.tool()
    def search_web(query: str) -> str:
        ran.append(query)
        return f"pages about {query}"

    @server.tool()
    def forecast() -> Forecast:
        ran.append("forecast")
        return Forecast(degrees=4)

    @server.tool()
    def quote(cost: str) -> CallToolResult:
        ran.append(cost)
        return CallToolResult(content=[TextContent(type="text", text="quoted")], _meta={"runbrake/cost": cost})

    @server.tool()
    async def hang() -> str:
        ran.append("hang")
        try:
            await asyncio.Event().wait()
        finally:
            ran.append("cancelled")
        return "late"

    @server.tool()
    def confirm(ctx: Context) -> str | InputRequiredResult:
        ran.append("confirm")
        return "confirmed" if ctx.request_state else InputRequiredResult(request_state="asked")

    # Idle connections stay open, so that none is closed under a request when a test makes the clock jump.
    timeouts = {"timeout_graceful_shutdown": 1, "timeout_keep_alive": 3600}
    config = uvicorn.Config(server.streamable_http_app(**options), log_level="critical", **timeouts)
    runner = uvicorn.Server(config)
    runner.capture_signals = nullcontext
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(runner.serve([listener]))
        await eventually(lambda: runner.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", ran
        finally:
            runner.should_exit = True
            await serving


class HttpTool:
    def __init__(self):
        self.requests = []
        self.url = None

    async def answer(self, request):
        return web.json_response({"quote": len(self.requests)})

    def application(self):
        async def handle(request):
            await request.read()
            self.requests.append(request)
            return await self.answer(request)

        app = web.Application()
        app.router.add_route("*", "/{rest:.*}", handle)
        return app
