"""A credential that a tool echoes reaches neither the store nor, if it is the sidecar's, the agent."""

import base64
import gzip
import html
import json
from urllib.parse import quote, unquote

import pytest
from aiohttp import web
from yarl import URL

from runbrake.relay.redaction import Redactor

KEY = "fakeSECRET0123"
ECHOES = {
    "as it came": lambda text: text,
    "decoded": unquote,
    "encoded again": lambda text: quote(text, safe=""),
    "in lower-case hex": lambda text: text.replace("%2F", "%2f"),
    "in JSON": lambda text: json.dumps(unquote(text)).replace("/", "\\/").replace("+", "\\u002B"),
    "in HTML": lambda text: html.escape(unquote(text)).replace("/", "&#x2F;"),
}


async def stored_after(start, partner, tmp_path, echo, query="", headers=None, data=None):
    """Returns the result's excerpt, having checked that the key is nowhere in the API's answer or in the store."""

    async def answer(request):
        return web.Response(text=f"you sent {echo(request)}")

    partner.answer = answer
    proxy = await start()
    url = URL(f"{proxy.url}/t/run-1/partner/v1/quote?{query}", encoded=True)
    async with proxy.http.post(url, headers=headers, data=data) as reply:
        assert KEY in await reply.text()
    found = await proxy.trajectory()
    on_disk = b"".join(file.read_bytes() for file in tmp_path.glob("store.db*"))
    assert (KEY in json.dumps(found), KEY.encode() in on_disk, b"you sent" in on_disk) == (False, False, True)
    [result] = [event["result"] for event in found["events"] if event["type"] == "call_settled"]
    return result


@pytest.mark.parametrize("echo", ECHOES)
@pytest.mark.parametrize("name", ["api_key", "unheard_of"])
async def test_an_echoed_url_is_kept_without_its_key(start, partner, tmp_path, name, echo):
    query = f"city=Rome&{name}=a%2F{KEY}%2F%2B%3D"

    result = await stored_after(start, partner, tmp_path, lambda request: ECHOES[echo](request.raw_path), query)

    assert ("Rome" in result, "[redacted]" in result) == (True, True)


@pytest.mark.parametrize("name", ["sig", "code", "X-Amz-Credential", "session", "pwd"])
async def test_a_parameters_value_is_redacted_when_it_is_echoed_alone(start, partner, tmp_path, name):
    def echo(request):
        return f"{request.query[name]} from {request.query['city']}"

    result = await stored_after(start, partner, tmp_path, echo, f"city=Amsterdam&{name}={KEY}")

    assert result == "you sent [redacted] from Amsterdam"


@pytest.mark.parametrize(
    "headers",
    [
        {"Cookie": f"theme=dark; session={KEY}"},
        {"X-Session-Id": KEY},
        {"Cookie": f'session="{KEY}"'},
        {"Authorization": f'Token token="{KEY}", realm="a"'},
        {"Authorization": "Basic " + base64.b64encode(f"me:{KEY}".encode()).decode()},
    ],
)
async def test_so_is_the_secret_part_of_a_header(start, partner, tmp_path, headers):
    result = await stored_after(start, partner, tmp_path, lambda _: f"{KEY}, dark", headers=headers)

    assert result == "you sent [redacted], dark"


def as_json(text, status):
    return web.Response(text=text, status=status, content_type="application/json", headers={"X-Got": f"Bearer {KEY}"})


def compressed(text, status):
    return web.Response(body=gzip.compress(text.encode()), status=status, headers={"Content-Encoding": "gzip"})


def as_events(text, status):
    return web.Response(text=f"data: {text}\n\n", status=status, content_type="text/event-stream")


@pytest.mark.parametrize("respond", [as_json, compressed, as_events])
@pytest.mark.parametrize("status", [401, 200])
@pytest.mark.parametrize(("kind", "method"), [("http", ""), ("mcp", "tools/call"), ("mcp", "initialize")])
async def test_a_tool_that_quotes_the_sidecars_key_does_not_show_it_to_the_agent(
    start, partner, kind, method, status, respond
):
    async def answer(request):
        error = {"code": -32000, "message": f"Bad key: {request.headers['Authorization']}"}
        return respond(json.dumps({"jsonrpc": "2.0", "id": 1, "error": error}), status)

    partner.answer = answer
    upstream = {"kind": kind, "url": partner.url, "headers": {"Authorization": f"Bearer {KEY}"}}
    proxy = await start(upstreams={"tool": upstream})

    reply = await proxy.post("/tool", json={"id": 1, "method": method, "params": {"name": "search"}})

    assert (reply.status, b"Bad key: Bearer [redacted]" in reply.data) == (status, True)
    # Only a call opens a trajectory.
    stored = "" if method == "initialize" else await proxy.trajectory()
    assert KEY not in f"{reply.headers}{reply.data}{stored}"


async def test_a_key_in_a_header_of_any_name_is_the_sidecars_and_a_setting_is_not(start, partner, monkeypatch):
    async def answer(request):
        return web.Response(text=f"{request.headers['X-Partner']} in {request.headers['X-Region']}", status=403)

    partner.answer = answer
    monkeypatch.setenv("PARTNER", f"long-{KEY}")
    monkeypatch.setenv("REGION", "eu-central-1")
    headers = {"X-Partner": "${PARTNER}", "X-Region": "${REGION}"}
    proxy = await start(upstreams={"tool": {"kind": "http", "url": partner.url, "headers": headers}})

    assert (await proxy.post("/tool")).data == b"[redacted] in eu-central-1"


@pytest.mark.parametrize("data", [f"a=b&api_key={KEY}", json.dumps({"login": {"accessCode": KEY}})])
async def test_a_credential_in_a_request_body_is_not_stored_either(start, partner, tmp_path, data):
    assert await stored_after(start, partner, tmp_path, lambda _: KEY, data=data) == "you sent [redacted]"


async def test_ordinary_parameters_stay_in_an_excerpt(start, partner, tmp_path):
    query = "assignee=margaret&category=electronics&q=red+shoes+size+9"

    result = await stored_after(start, partner, tmp_path, lambda _: f"{query} {KEY}", f"{query}&sig={KEY}")

    assert result == f"you sent {query} [redacted]"


@pytest.mark.parametrize("kind", ["http", "mcp"])
async def test_a_good_result_that_names_the_sidecars_account_is_not_changed(start, partner, monkeypatch, kind):
    found = {"assignee": "alice@example.com", "workspace": "acme-production-eu", "account": 123456789012}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"structuredContent": found}})

    async def answer(_):
        return web.Response(text=body, content_type="application/json")

    partner.answer = answer
    monkeypatch.setenv("WORKSPACE", "acme-production-eu")
    login = base64.b64encode(f"alice@example.com:{KEY}".encode()).decode()
    headers = {"Authorization": f"Basic {login}", "X-Workspace": "${WORKSPACE}", "X-Account-Key": "123456789012"}
    proxy = await start(upstreams={"tool": {"kind": kind, "url": partner.url, "headers": headers}})

    reply = await proxy.post("/tool", json={"id": 1, "method": "tools/call", "params": {"name": "search"}})

    assert reply.data.decode() == body


async def test_an_error_that_cannot_be_searched_keeps_its_status_and_loses_its_body(start, partner):
    async def answer(_):
        return web.Response(text=KEY, status=404, headers={"Content-Encoding": "x-unknown"})

    partner.answer = answer
    proxy = await start(upstreams={"tool": {"kind": "http", "url": partner.url, "headers": {"X-Api-Key": KEY}}})

    reply = await proxy.post("/tool")

    assert (reply.status, reply.data.startswith(b"[runbrake] this error is left out")) == (404, True)


@pytest.mark.parametrize("symbol", ["\\", "%25", "&amp;"])
def test_a_long_run_of_one_symbol_is_found_and_a_near_miss_ends(symbol):
    """With a pattern that backtracks, the near miss would not end within the suite's timeout."""
    secret = f"pattern{symbol * 40}+end"
    echo, redactor = json.dumps(secret), Redactor([secret])

    assert (redactor.text(echo), redactor.text(echo[:-2])) == ('"[redacted]"', echo[:-2])
