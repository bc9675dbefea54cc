import gc
import logging
import os
import subprocess
import sys
import uuid
from contextlib import AsyncExitStack
from functools import cache

import aiohttp
import pytest
import yaml
from hypothesis import settings

from runbrake.config.load import load
from runbrake.sidecar import Settings, running
from tests.support.clock import Clock
from tests.support.provider import PRICES, Provider
from tests.support.proxy import TOKEN, Proxy, ProxyProcess
from tests.support.redis_servers import Servers
from tests.support.styles import ONE_OF_EACH, slow_but_for
from tests.support.tools import HttpTool
from tests.support.warm_up import warm_up_sdks

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


def pytest_runtest_logstart():
    """Collect garbage between tests, and hide what survives from later collections, as `runbrake serve` does.

    The SDKs and pytest keep millions of objects alive. A full collection over them stops the event loop for a second
    or more, and a proxy on that loop would take the pause for an outage of Redis.
    """
    gc.collect()
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"a skipped test fails in CI: {report.longrepr}"
    return report


@pytest.fixture(params=slow_but_for(ONE_OF_EACH))
def style(request):
    """Every format, whole and streamed."""
    return request.param


@pytest.fixture
def clock(monkeypatch):
    """Stop the time of day until the test advances it. Redis and other processes keep the true time."""
    clock = Clock()
    monkeypatch.setattr("time.time", clock)
    return clock


@pytest.fixture
def quick_keep_alives(monkeypatch):
    monkeypatch.setattr("runbrake.relay.response_writer.KEEP_ALIVE_SECONDS", 0.02)
    monkeypatch.setattr("runbrake.relay.response_writer._KEEP_ALIVE_CHECK_SECONDS", 0.02)


@pytest.fixture(scope="session")
def warm_sdks():
    warm_up_sdks()


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory, warm_sdks):
    """The URL of a deployment of a given kind, which tests share. Each test is a tenant of its own."""
    with Servers(tmp_path_factory.mktemp("redis")) as servers:
        yield cache(lambda kind: getattr(servers, kind)()[0])


@pytest.fixture
def servers(tmp_path, warm_sdks):
    """For a test that harms its Redis."""
    with Servers(tmp_path) as servers:
        yield servers


@pytest.fixture
def store_url(tmp_path, redis_url):
    """The URL of a healthy store of a given kind."""
    return lambda kind: {"sqlite": f"sqlite://{tmp_path}/store.db", "memory": "memory://"}.get(kind) or redis_url(kind)


@pytest.fixture(params=["sqlite", "standalone", pytest.param("cluster", marks=pytest.mark.slow)])
def fleet(request, start, store_url):
    """Starts two replicas on one store."""
    flags = {"store": store_url(request.param), "tenant": uuid.uuid4().hex, "labels": {"team": "research"}}

    async def fleet(policy="", **sections):
        return [await start(policy, flags, **sections) for _ in range(2)]

    return fleet


@pytest.fixture
async def provider(aiohttp_server):
    provider = Provider()
    provider.url = str((await aiohttp_server(provider.application())).make_url("")).rstrip("/")
    yield provider
    assert provider.rejected == []


@pytest.fixture
async def partner(aiohttp_server):
    tool = HttpTool()
    tool.url = str((await aiohttp_server(tool.application())).make_url("")).rstrip("/")
    return tool


@pytest.fixture
def logged(caplog):
    """The fields of each log line with a given event. An internal error fails any test."""
    caplog.set_level(logging.INFO, "runbrake")
    yield lambda event: [record.fields for record in caplog.records if record.msg == event]
    errors = [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]
    assert [caplog.handler.format(record) for record in errors] == []


class Launcher:
    """`await start(POLICY)` runs a proxy in front of the test's provider and HTTP tool. Keywords add to the config."""

    def __init__(self, folder, provider, partner, http, stack):
        self.folder, self.http, self.stack = folder, http, stack
        self.store = f"sqlite://{folder}/store.db"
        self.upstreams = {
            "openai": {"kind": "openai", "url": provider.url},
            "anthropic": {"kind": "anthropic", "url": provider.url},
            "gemini": {"kind": "gemini", "url": provider.url},
            # With no login of any kind, every command would print a warning.
            "bedrock": {"kind": "bedrock", "url": provider.url, "headers": {"X-Gateway": "test"}},
            "partner": {"kind": "http", "url": partner.url, "tools": {"call_external_api": "POST /v1/quote"}},
        }

    def write(self, policy, upstreams=None, **sections):
        config = {"version": 1, "prices": PRICES, "policies": [{"name": "test", **(yaml.safe_load(policy) or {})}]}
        config |= {"upstreams": self.upstreams | (upstreams or {}), **sections}
        path = self.folder / "config.yaml"
        path.write_text(yaml.safe_dump(config, sort_keys=False))
        return path

    async def __call__(self, policy="", flags=None, **sections):
        flags = Settings(**{"store": self.store, "admin_token": TOKEN} | (flags or {}))
        sidecar = await self.stack.enter_async_context(running(load(self.write(policy, **sections)).config, flags))
        return Proxy(sidecar.url, sidecar.admin_url, self.http, self.stack)

    async def process(self, policy="", arguments=(), environment=None, **sections):
        environment = {"RUNBRAKE_STORE": self.store, "HOME": str(self.folder)} | (environment or {})
        config = self.write(policy, **sections).rename(self.folder / f"{uuid.uuid4().hex}.yaml")  # it is watched
        arguments = ["--config", str(config), *arguments]
        proxy = ProxyProcess(arguments, environment, self.http, self.stack)
        self.stack.push_async_callback(proxy.kill)
        await proxy.start()
        return proxy


@pytest.fixture
async def start(tmp_path, provider, partner, logged):
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    async with AsyncExitStack() as stack, aiohttp.ClientSession(connector=connector) as http:
        yield Launcher(tmp_path, provider, partner, http, stack)


@pytest.fixture
def runbrake(tmp_path):
    """Runs a command as a process, in the test's folder."""

    def run(*arguments, environment=None, **options):
        command, variables = [sys.executable, "-m", "runbrake", *map(str, arguments)], {"HOME": str(tmp_path)}
        options |= {"capture_output": True, "text": True, "timeout": 60, "cwd": tmp_path}
        return subprocess.run(command, env=variables | (environment or {}), **options)

    return run
