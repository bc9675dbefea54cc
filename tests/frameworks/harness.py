"""Runs an agent script as its user would, and counts the requests that it sends."""

import asyncio
import os
import re
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.proxy import Proxy

HERE = Path(__file__).parent
PYTHON = Path(os.environ.get("FRAMEWORKS_PYTHON") or HERE.parents[1] / ".tools/frameworks/bin/python").absolute()
NO_TELEMETRY = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false", "HF_HUB_DISABLE_TELEMETRY": "1"}


@dataclass
class Run:
    status: int
    output: str
    errors: str
    requests: list
    """The path of each request that reached the proxy."""
    trajectories: set
    """The ids that the replies named."""

    def printed(self, label):
        return re.findall(rf"^{label}: (.*)$", self.output, re.MULTILINE)


async def _copy(reader, writer, kept):
    with suppress(ConnectionError):
        while data := await reader.read(2**16):
            kept += data
            writer.write(data)
            await writer.drain()
    writer.close()


@asynccontextmanager
async def _tap(url):
    """A TCP relay to the proxy. Yields its own URL, and the bytes of each connection, in each direction."""
    traffic, target = [], urlsplit(url)

    async def relay(from_client, to_client):
        traffic.extend((sent := bytearray(), received := bytearray()))
        from_proxy, to_proxy = await asyncio.open_connection(target.hostname, target.port)
        await asyncio.gather(_copy(from_client, to_proxy, sent), _copy(from_proxy, to_client, received))

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", traffic


async def run_script(command, proxy, home):
    """The script gets base URLs with no trajectory id, fake keys, and nothing of this process's environment."""
    assert PYTHON.exists(), f"no interpreter at {PYTHON}: see docs/frameworks.md"
    script, *arguments = command.split()
    home.mkdir()
    async with _tap(proxy.url) as (url, traffic):
        environment = Proxy(url, None, None, None).environment(None) | NO_TELEMETRY | {"HOME": str(home)}
        pipes = dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(
            PYTHON, HERE / "scripts" / script, *arguments, env=environment, cwd=home, **pipes
        )
        try:
            output, errors = await asyncio.wait_for(process.communicate(), 90)
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
    seen = b"\n".join(traffic).decode("latin-1")
    paths = re.findall(r"[A-Z]+ (/\S*) HTTP/1\.1\r\n", seen)
    trajectories = set(re.findall(r"(?i)\r\nX-Trajectory-Id: (\S+)", seen))
    return Run(process.returncode, output.decode(), errors.decode(), paths, trajectories)
