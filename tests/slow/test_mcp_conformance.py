"""The MCP project's conformance suite gives the same results through the proxy as directly. It needs Node.js 22."""

import asyncio
import json
import os
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from pathlib import Path

import pytest

from tests.support.proxy import free_port

pytestmark = pytest.mark.slow
PACKAGES = ("@modelcontextprotocol/conformance@0.1.16", "@modelcontextprotocol/server-everything@2026.8.31")
TOOLS = Path(__file__).parents[2] / ".tools" / "mcp"
LOOPBACK = Path(__file__).with_name("loopback.cjs")
BIN = TOOLS / "node_modules" / ".bin"


async def run(*command):
    process = await asyncio.create_subprocess_exec(*command, stdout=PIPE, stderr=STDOUT)
    return (await process.communicate())[0].decode()


async def results(url, folder):
    output = await run(BIN / "conformance", "server", "--url", url, "--output-dir", folder)
    checks = [check for file in sorted(folder.glob("*/checks.json")) for check in json.loads(file.read_text())]
    assert checks, output
    return [(check["id"], check["status"]) for check in checks if check["status"] != "INFO"]


async def test_the_same_results_through_the_proxy(start, tmp_path):
    print(await run("npm", "install", "--prefix", TOOLS, "--no-audit", "--no-fund", "--ignore-scripts", *PACKAGES))
    port = free_port()
    server = await asyncio.create_subprocess_exec(
        BIN / "mcp-server-everything",
        "streamableHttp",
        env={"PATH": os.environ["PATH"], "PORT": str(port), "NODE_OPTIONS": f'--require "{LOOPBACK}"'},
        stdout=DEVNULL,
        stderr=PIPE,
    )
    try:
        async for line in server.stderr:
            if b"listening" in line:
                break
        url = f"http://127.0.0.1:{port}/mcp"
        policy = "{limits: {tool_calls: 1000}, loops: {identical: {stop_at: 1000}}}"
        proxy = await start(policy, upstreams={"docs": {"kind": "mcp", "url": url}})

        direct = await results(url, tmp_path / "direct")
        proxied = await results(f"{proxy.url}/t/run-1/docs", tmp_path / "proxied")
    finally:
        server.terminate()
        await server.wait()

    passed = sum(status == "SUCCESS" for _, status in direct)
    print(f"{passed} of {len(direct)} checks pass directly")
    assert proxied == direct
    assert passed >= 10
    assert (await proxy.trajectory())["tools"]
