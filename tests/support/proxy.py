"""A running runbrake, as a test sees it: in this process through the real start-up code, or as `runbrake serve`."""

import asyncio
import json
import os
import socket
import sys
from collections import deque

from prometheus_client.parser import text_string_to_metric_families

from tests.support import bedrock_client
from tests.support.agent import Agent

TOKEN = "fake-admin-token"
KEY = "sk-fake-key-0123456789"
PATHS = {"chat": "/openai/v1/chat/completions", "anthropic": "/anthropic/v1/messages"}
ALL_PATHS = PATHS | {"responses": "/openai/v1/responses", "gemini": "/gemini/v1beta/models/test-model:generateContent"}
ALL_PATHS["bedrock"] = "/bedrock/model/test-model/converse"
_MOST_RESERVED = 64
_reserved = deque()


def free_port():
    """Return a port that refuses connections until the test starts a server on it.

    On Linux a socket stays bound to the port without listening. The kernel then gives the port to nobody who asks for
    any port, while a server that names it can still listen there, and can do so again after a restart.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port = holder.getsockname()[1]
    if sys.platform != "linux":
        holder.close()
    _reserved.append(holder)
    if len(_reserved) > _MOST_RESERVED:
        _reserved.popleft().close()
    return port


async def eventually(check, seconds=20):
    async with asyncio.timeout(seconds):
        while True:
            result = check()
            if result := await result if asyncio.iscoroutine(result) else result:
                return result
            await asyncio.sleep(0.02)


class Proxy:
    def __init__(self, url, admin_url, http, stack):
        self.url, self.admin_url, self.http, self._stack = url, admin_url, http, stack

    def environment(self, trajectory="run-1"):
        base = f"{self.url}/t/{trajectory}" if trajectory else self.url
        urls = {"OPENAI_BASE_URL": f"{base}/openai/v1", "ANTHROPIC_BASE_URL": f"{base}/anthropic"}
        urls["ANTHROPIC_VERTEX_BASE_URL"] = f"{base}/anthropic/v1"
        urls["ANTHROPIC_BEDROCK_BASE_URL"] = f"{base}/bedrock"
        urls["GOOGLE_GEMINI_BASE_URL"] = f"{base}/gemini"
        urls |= bedrock_client.environment(f"{base}/bedrock", KEY)
        return urls | dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"), KEY)

    def agent(self, style, trajectory="run-1", environment=None, **options):
        agent = Agent(style, self.environment(trajectory) | (environment or {}), **options)
        self._stack.push_async_callback(agent.close)
        return agent

    async def post(self, path, trajectory="run-1", headers=None, method="POST", **options):
        """The response, with its body read into `.data`."""
        headers = ({"X-Trajectory-Id": trajectory} if trajectory else {}) | (headers or {})
        async with self.http.request(
            method, self.url + path, headers=headers, allow_redirects=False, **options
        ) as reply:
            reply.data = await reply.read()
        return reply

    async def ask(self, style="chat", trajectory="run-1", headers=None, prompt="Hello", **fields):
        """One model request, with no SDK."""
        path = path_for(style, fields.pop("model", "test-model") if style.startswith(("gemini", "bedrock")) else None)
        return await self.post(path, trajectory, headers, json=request_body(style, prompt) | fields)

    async def api(self, path):
        async with self.http.get(f"{self.admin_url}/api/{path}", headers={"Authorization": f"Bearer {TOKEN}"}) as reply:
            assert reply.status == 200, await reply.text()
            return await reply.json()

    async def trajectory(self, trajectory="run-1"):
        return await self.api(f"trajectories/{trajectory}")

    async def act(self, action, trajectory="run-1", status=200, **options):
        options = {"headers": {"Authorization": f"Bearer {TOKEN}"}} | options
        async with self.http.post(f"{self.admin_url}/api/trajectories/{trajectory}/{action}", **options) as reply:
            assert reply.status == status, await reply.text()
            return await reply.json()

    async def pending(self, trajectory="run-1", count=1):
        """All that waits for a person in a trajectory, once that is so many things."""

        async def check():
            url = f"{self.admin_url}/api/trajectories/{trajectory}"
            async with self.http.get(url, headers={"Authorization": f"Bearer {TOKEN}"}) as reply:
                found = (await reply.json()).get("pending", ())
            return len(found) == count and found

        return await eventually(check)

    async def paused_run(self):
        """The id of the only trajectory that is paused, once there is one."""

        async def check():
            return (await self.api("trajectories?state=paused"))["trajectories"]

        [row] = await eventually(check)
        return row["id"]

    async def waiting_requests(self, count):
        """Return once so many requests wait here for a person."""

        async def check():
            return await self.metric("runbrake_waiting_requests") == count

        await eventually(check)

    async def settled(self, trajectory="run-1"):
        """The trajectory, once every admitted call is settled."""

        async def check():
            found = await self.trajectory(trajectory)
            steps = [
                {e["step"] for e in found["events"] if e["type"] == kind} for kind in ("step_admitted", "step_settled")
            ]
            return steps[0] <= steps[1] and found

        return await eventually(check)

    async def metrics(self):
        async with self.http.get(f"{self.admin_url}/metrics") as reply:
            return await reply.text()

    async def metric(self, name, **labels):
        """The sum of the series that have these labels. A name that is not served fails, and is not taken for 0."""
        families = list(text_string_to_metric_families(await self.metrics()))
        suffixes = ("", "_total", "_bucket", "_count", "_sum")
        assert any(name == family.name + suffix for family in families for suffix in suffixes), f"no metric {name}"
        samples = [sample for family in families for sample in family.samples]
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def path_for(style, model=None):
    """Gemini and Bedrock name the model, and ask for a stream, in the path."""
    path = ALL_PATHS[style.split("-")[0]].replace("test-model", model or "test-model")
    if style == "bedrock-stream":
        return f"{path}-stream"
    return path.replace(":generateContent", ":streamGenerateContent?alt=sse") if "stream" in style else path


def request_body(style, prompt="Hello"):
    if style.startswith("gemini"):
        return {"contents": [{"role": "user", "parts": [{"text": prompt}]}]}
    if style.startswith("bedrock"):
        # Bedrock refuses a history with a call unless the request has tools.
        return {"messages": [{"role": "user", "content": [{"text": prompt}]}], "toolConfig": bedrock_client.TOOLS}
    key = "input" if style.startswith("responses") else "messages"
    body = {"model": "test-model", key: [{"role": "user", "content": prompt}]}
    return (
        body | ({"max_tokens": 2000} if "anthropic" in style else {}) | ({"stream": True} if "stream" in style else {})
    )


class ProxyProcess(Proxy):
    def __init__(self, arguments, environment, http, stack):
        super().__init__(None, None, http, stack)
        self.arguments = arguments
        self.variables = {"PATH": os.environ["PATH"], "RUNBRAKE_ADMIN_TOKEN": TOKEN} | environment
        self.lines = []
        self.process = None

    async def start(self):
        """On the same ports as before, if it has run before."""
        listen, admin = (
            url.removeprefix("http://") if url else f"127.0.0.1:{free_port()}" for url in (self.url, self.admin_url)
        )
        command = [sys.executable, "-m", "runbrake", "serve", "--listen", listen, "--admin", admin, *self.arguments]
        self.process = await asyncio.create_subprocess_exec(
            *command, env=self.variables, stderr=asyncio.subprocess.PIPE
        )
        seen = len(self.logged("ready"))
        self._reader = asyncio.create_task(self._read())
        await eventually(lambda: len(self.logged("ready")) > seen or self._reader.done(), 60)
        assert len(self.logged("ready")) > seen, self.lines
        self.url, self.admin_url = (self.logged("ready")[-1][key] for key in ("listen", "admin"))

    async def _read(self):
        async for line in self.process.stderr:
            self.lines.append(line.decode())

    def logged(self, event):
        return [entry for line in self.lines if line.startswith("{") and (entry := json.loads(line))["event"] == event]

    async def kill(self):
        if self.process.returncode is None:
            self.process.kill()
        await self.process.wait()
        await self._reader

    async def crash_and_restart(self):
        await self.kill()
        await self.start()
