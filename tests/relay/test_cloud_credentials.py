"""How a cloud's credential is kept and lent. A fake takes the library's place, which tests/frameworks has."""

import asyncio
import subprocess
import sys
import threading
import time

import pytest
from aiohttp import web

from runbrake.core.faults import Fault
from runbrake.relay.upstream.auth import keeper, sources
from runbrake.relay.upstream.auth.credential import BearerToken
from tests.support.proxy import eventually


class Library:
    def __init__(self):
        self.fetches = 0
        self.life = 3600
        self.is_down = False
        self.may_answer = threading.Event()
        self.may_answer.set()

    def fetch(self):
        self.fetches += 1
        self.may_answer.wait()
        if self.is_down:
            raise OSError("it quotes fake-secret")
        return BearerToken(f"fake-token-{self.fetches}", time.time() + self.life)


@pytest.fixture
def library(monkeypatch):
    library = Library()
    monkeypatch.setattr(sources.Source, "fetch", library.fetch)
    monkeypatch.setattr(keeper, "SHORTEST_PAUSE", 0.01)
    yield library
    library.may_answer.set()


@pytest.fixture
def upstreams(provider):
    return {
        "openai": {"kind": "openai", "url": provider.url, "auth": {"google": {}}, "unmetered": ["POST /v1/batches"]}
    }


def tokens_sent(provider):
    return [asked.request.headers.get("Authorization", "").removeprefix("Bearer ") for asked in provider.asked]


async def test_requests_share_one_fetch_which_holds_up_no_other_upstream(start, provider, library, upstreams):
    library.may_answer.clear()
    proxy = await start(upstreams=upstreams)

    waiting = [asyncio.create_task(proxy.ask(trajectory=f"run-{index}")) for index in range(5)]
    assert (await proxy.ask("anthropic", "other")).status == 200
    waiting.pop().cancel()
    library.may_answer.set()

    assert [reply.status for reply in await asyncio.gather(*waiting)] == [200] * 4
    assert (library.fetches, set(tokens_sent(provider)[1:])) == (1, {"fake-token-1"})


async def test_a_credential_is_renewed_unasked_and_serves_until_it_expires_while_that_fails(
    start, provider, library, upstreams, clock, logged
):
    library.life = 0.1
    proxy = await start(upstreams=upstreams)
    await eventually(lambda: library.fetches > 1)
    library.is_down = True
    await eventually(lambda: logged("credential_failed"))

    valid = await proxy.ask()
    clock.advance(1)
    expired = await proxy.ask()
    library.is_down = False
    renewed = await proxy.ask()

    assert [reply.status for reply in (valid, expired, renewed)] == [200, 503, 200]
    assert len(set(tokens_sent(provider))) == 2
    problem = "the cloud's library raised OSError"
    assert logged("credential_failed") == [{"cloud": "google", "problem": problem, "still_valid": True}]
    assert logged("credential_recovered") == [{"cloud": "google"}]


async def test_a_library_that_hangs_takes_a_bounded_wait_and_few_threads(start, library, upstreams, monkeypatch):
    monkeypatch.setattr(keeper, "FETCH_SECONDS", 0.01)
    library.may_answer.clear()
    proxy = await start(upstreams=upstreams)

    replies = [await proxy.ask() for _ in range(keeper.MAX_THREADS + 2)]

    assert {reply.status for reply in replies} == {503}
    await eventually(lambda: library.fetches == keeper.MAX_THREADS)
    assert b"earlier tries still hang" in replies[-1].data


async def test_a_credential_that_the_upstream_rejects_is_fetched_again(start, partner, library, upstreams, monkeypatch):
    async def reject(_):
        return web.Response(status=401)

    monkeypatch.setattr(keeper, "_TRUSTED_SECONDS", 0)
    partner.answer = reject
    proxy = await start(upstreams={"openai": upstreams["openai"] | {"url": partner.url}})

    assert (await proxy.ask()).status == 401
    await eventually(lambda: library.fetches == 2)


async def test_a_reload_adds_and_removes_auth_and_keeps_a_credential_that_stays(
    start, provider, library, upstreams, logged
):
    proxy = await start(flags={"config": start.folder / "config.yaml"})

    for count, changed in enumerate([upstreams, upstreams, None], 1):
        start.write(f"limits: {{steps: {count}0}}", changed)
        await eventually(lambda count=count: len(logged("config_reloaded")) == count)
        await proxy.ask()

    assert tokens_sent(provider) == ["fake-token-1", "fake-token-1", ""]


async def test_the_identity_signs_only_for_using_models(start, provider, library, upstreams):
    proxy = await start(upstreams=upstreams)
    place = "/v1/projects/p/locations/l"
    expected = {
        "GET /openai/v1/responses/resp_1": 200,
        "GET /inference-profiles": 200,
        "POST /guardrail/g/version/1/apply": 200,
        f"POST {place}/cachedContents": 200,
        f"POST {place}/endpoints/1:countTokens": 200,
        "POST /v1/batches": 200,
        "PUT /api/projects/p/connections/completions": 403,
        f"POST {place}/customJobs": 403,
        f"POST {place}/models/m:export": 403,
        f"DELETE {place}/models/m": 403,
        f"DELETE {place}/datasets/files": 403,
        "GET /api/projects/p/connections": 403,
        "POST /openai/fine_tuning/jobs": 403,
    }

    found = {
        route: (await proxy.post(f"/openai{route.split()[1]}", method=route.split()[0])).status for route in expected
    }

    assert found == expected
    assert len(provider.other) == 6


async def test_with_a_bedrock_api_key_nothing_of_the_agents_signature_is_sent(start, provider):
    keyed = {"kind": "bedrock", "url": provider.url, "headers": {"Authorization": "Bearer fake-api-key"}}
    proxy = await start(upstreams={"bedrock": keyed})
    signature = dict.fromkeys(("Authorization", "X-Amz-Date", "X-Amz-Security-Token", "X-Amz-Content-Sha256"), "own")

    await proxy.ask("bedrock", headers=signature)

    sent = provider.asked[0].request.headers
    assert {name: sent[name] for name in signature if name in sent} == keyed["headers"]


async def test_a_missing_extra_is_named_and_a_console_needs_none(start, upstreams, monkeypatch):
    monkeypatch.setattr(sources, "find_spec", lambda _: None)

    with pytest.raises(Fault, match=r"upstream 'openai'.*runbrake\[google\]"):
        await start(upstreams=upstreams)
    await start(flags={"admin_only": True}, upstreams=upstreams)


def test_no_clouds_library_is_imported_until_a_fetch():
    script = "import sys, runbrake.cli.serve; sys.exit(any(map(sys.modules.get, ('botocore', 'google.auth', 'azure'))))"

    assert subprocess.run([sys.executable, "-c", script], env={}).returncode == 0


@pytest.mark.parametrize(
    ("settings", "status", "text"),
    [
        ("", 0, "own AWS signature cannot hold"),
        ("auth: {}", 2, "name one cloud"),
        ("auth: {google: {}, azure: {}}", 2, "name one cloud"),
        ("auth: {aws: {region: Ohio}}", 2, "such as us-east-1"),
        ("auth: {google: {}}, headers: {authorization: '${KEY}'}", 2, "keep one of the two"),
        ("auth: {aws: {region: us-west-2}}", 0, "the URL is in us-east-1"),
    ],
)
def test_check_explains_a_wrong_auth(runbrake, tmp_path, settings, status, text):
    upstream = f"{{kind: bedrock, url: 'https://bedrock-runtime.us-east-1.amazonaws.com', {settings}}}"
    (tmp_path / "config.yaml").write_text(f"upstreams: {{cloud: {upstream}}}\npolicies: [{{name: test}}]")

    done = runbrake("check", "config.yaml")

    assert (done.returncode, text in done.stderr) == (status, True), done.stderr
