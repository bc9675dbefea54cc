"""Runs an agent script as its user would, and counts the requests that it sends."""

import asyncio
import os
import re
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.proxy import Proxy

HERE = Path(__file__).parent
TOOLS = HERE.parents[1] / ".tools"
PYTHON = Path(os.environ.get("FRAMEWORKS_PYTHON") or TOOLS / "frameworks/bin/python").absolute()
PYTHON_APART = TOOLS / "frameworks-apart/bin/python"
"""For the frameworks in requirements-apart.txt."""
NO_TELEMETRY = {
    "AGNO_TELEMETRY": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "NO_GCE_CHECK": "true",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}
OTHER_KEY = "sk-ant-fake-key-9876543210"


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


async def run_script(command, proxy, home, python=PYTHON, trajectory=None, variables=None):
    """The script gets base URLs, fake keys, and nothing of this process's environment.

    The URLs have no trajectory id unless one is given. `variables` takes the proxy's URL, and returns more of them.
    """
    assert python.exists(), f"no interpreter at {python}: see docs/frameworks.md"
    script, *arguments = command.split()
    home.mkdir()
    async with _tap(proxy.url) as (url, traffic):
        environment = Proxy(url, None, None, None).environment(trajectory) | NO_TELEMETRY
        environment |= {"HOME": str(home), "ANTHROPIC_API_KEY": OTHER_KEY}
        if variables:
            environment |= variables(url)
        if "llama_index" in script:
            # It reads the base URL only under this older name.
            environment["OPENAI_API_BASE"] = environment.pop("OPENAI_BASE_URL")
        pipes = {"stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE}
        process = await asyncio.create_subprocess_exec(
            python, HERE / "scripts" / script, *arguments, env=environment, cwd=home, **pipes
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
