"""Keys that only the sidecar has, a private CA, and an outbound proxy."""

import asyncio
import gzip
import json
import ssl

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import TestServer

from runbrake.core.faults import Fault
from tests.support.proxy import path_for, request_body

SECRET = "sk-fake-sidecar-only-0123456789"


def with_headers(provider, kind="openai", **headers):
    return {kind: {"kind": kind, "url": provider.url, "headers": {k.replace("_", "-"): v for k, v in headers.items()}}}


@pytest.mark.parametrize(
    ("style", "header"), [("chat", "api_key"), ("anthropic", "x_api_key"), ("gemini", "x_goog_api_key")]
)
async def test_the_sidecars_key_replaces_the_agents_whichever_header_that_is_in(
    start, provider, monkeypatch, style, header
):
    monkeypatch.setenv("PROVIDER_KEY", f"{SECRET}\n")
    proxy = await start(
        upstreams=with_headers(provider, style.replace("chat", "openai"), **{header: "${PROVIDER_KEY}"})
    )

    query = "?key=stand-in" if style == "gemini" else ""
    await proxy.post(path_for(style) + query, headers={"Authorization": "Bearer stand-in"}, json=request_body(style))

    seen = provider.asked[0].request
    assert seen.headers.getall(header.replace("_", "-")) == [SECRET]
    assert "stand-in" not in f"{seen.headers}{seen.url}"


async def test_a_key_file_is_read_again_when_it_changes(start, provider, tmp_path):
    key = tmp_path / "key"
    key.write_text("\ufefffirst\r\n")
    proxy = await start(upstreams=with_headers(provider, Authorization=f"Bearer ${{file:{key}}}"))

    for change in (lambda: None, lambda: key.write_text("the-second"), key.unlink):
        change()
        await proxy.ask()

    assert [asked.request.headers["Authorization"] for asked in provider.asked] == [
        "Bearer first",
        *["Bearer the-second"] * 2,
    ]


@pytest.mark.parametrize(
    ("path", "status"),
    [("chat/completions", 401), ("chat/completions", 200), ("embeddings", 401), ("moderations", 401), ("stream", 200)],
)
async def test_a_provider_that_quotes_the_key_does_not_show_it_to_the_agent(start, partner, monkeypatch, path, status):
    error = json.dumps({"error": {"message": f"Bad key: {SECRET}"}})

    async def answer(_):
        if path == "stream":
            return web.Response(text=f"data: {error}\n\n", content_type="text/event-stream")
        return web.Response(body=gzip.compress(error.encode()), status=status, headers={"Content-Encoding": "gzip"})

    partner.answer = answer
    monkeypatch.setenv("PROVIDER_KEY", SECRET)
    proxy = await start(upstreams=with_headers(partner, Authorization="Bearer ${PROVIDER_KEY}"))

    reply = await proxy.post(f"/openai/v1/{path.replace('stream', 'chat/completions')}", json=request_body("chat"))

    assert (reply.status, b"Bad key: [redacted]" in reply.data) == (status, True)


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"headers": {"a": "${NOT_SET_ANYWHERE}"}}, r"\$\{NOT_SET_ANYWHERE\} is not set"),
        ({"headers": {"a": "${file:absent}"}}, "cannot read absent"),
        ({"headers": {"a": "${TWO_LINES}"}}, "is not one line"),
        ({"ca_file": "absent.pem"}, "ca_file absent.pem is missing"),
    ],
)
async def test_serve_does_not_start_without_what_the_config_names(start, provider, monkeypatch, settings, says):
    monkeypatch.setenv("TWO_LINES", f"{SECRET}\nmore")

    with pytest.raises(Fault, match=says) as raised:
        await start(upstreams={"openai": {"kind": "openai", "url": provider.url, **settings}})
    assert SECRET not in str(raised.value)


@pytest.fixture
async def secure(provider, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    server = TestServer(provider.application())
    await server.start_server(ssl=context)
    yield {"kind": "openai", "url": f"https://127.0.0.1:{server.port}", "ca_file": str(tmp_path / "ca.pem")}
    await server.close()


async def test_a_private_ca_is_trusted_only_where_it_is_named(start, secure):
    trusting = await start(upstreams={"openai": secure})
    wary = await start(upstreams={"openai": {"kind": "openai", "url": secure["url"]}})

    assert (await trusting.ask()).status == 200
    assert b"certificate is not trusted" in (await wary.ask()).data


@pytest.mark.parametrize(("exempt", "tunnels"), [("example.invalid", 1), ("localhost, 127.0.0.1", 0)])
async def test_https_proxy_and_no_proxy(start, secure, provider, tmp_path, exempt, tunnels):
    requests = []

    async def copy(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        requests.append(await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(secure["url"].rpartition(":")[2]))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True)

    (tmp_path / ".netrc").write_text("default login someone password not-for-upstreams\n")
    outbound = await asyncio.start_server(tunnel, "127.0.0.1", 0)
    start.stack.callback(outbound.close)
    address = f"http://user:pass@127.0.0.1:{outbound.sockets[0].getsockname()[1]}"
    proxy = await start.process(environment={"HTTPS_PROXY": address, "NO_PROXY": exempt}, upstreams={"openai": secure})

    assert (await proxy.ask()).status == 200
    assert [b"Proxy-Authorization: Basic" in request for request in requests] == [True] * tunnels
    assert not {"Authorization", "Proxy-Authorization"} & set(provider.asked[0].request.headers)
