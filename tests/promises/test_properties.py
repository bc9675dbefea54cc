"""Seeded properties: how bytes are cut or spelt changes no verdict, and gets nothing past the meter."""

import json
import random
from itertools import pairwise

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st
from yarl import URL

from runbrake.core.state import State
from runbrake.formats.anthropic.format import ANTHROPIC
from runbrake.formats.chat.format import CHAT
from runbrake.history import reading
from tests.support import parsers, samples
from tests.support.proxy import ALL_PATHS, request_body


@pytest.mark.parametrize("name", parsers.FORMATS)
@settings(max_examples=40)
@given(cuts=st.lists(st.floats(0, 1), max_size=60), newline=st.sampled_from([b"\n", b"\r\n"]))
def test_any_split_of_a_stream_gives_the_same_verdicts_and_bytes(name, cuts, newline):
    data = samples.STREAMS[name].replace(b"\r\n", b"\n").replace(b"\n", newline)
    by_event = [event + newline * 2 for event in data.split(newline * 2)[:-1]]
    if name == "bedrock":
        data, by_event = b"".join(samples.FRAMES), samples.FRAMES
    places = [0, *sorted(int(cut * len(data)) for cut in cuts), len(data)]

    whole = parsers.stream(parsers.FORMATS[name], [data])

    assert 0 in whole[1]
    for chunks in ([data[start:end] for start, end in pairwise(places)], by_event):
        assert parsers.stream(parsers.FORMATS[name], chunks) == whole


def oddly_spelt(style, chance):
    path, text, headers = ALL_PATHS[style], json.dumps(request_body(style)), {"Content-Type": "application/json"}
    start = path.index("/", 1)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(start + 1, len(path))
        match chance.randrange(6):
            case 0 if "%" not in path[at - 2 : at + 1]:
                path = f"{path[:at]}%{ord(path[at]):02x}{path[at + 1 :]}"
            case 1:
                path = path[:at] + path[at:].swapcase()
            case 2:
                path = path[:start] + path[start:].replace("/", chance.choice(["//", "/./", "/;a/"]), 1)
            case 3:
                path += chance.choice(["/", ";v=1", "?x=/models", "%2f", "%20"])
            case 4:
                headers["Content-Type"] = chance.choice(["text/plain", "application/x-www-form-urlencoded", "a/b+json"])
            case _:
                text = chance.choice([" ", "\ufeff", ""]) + text.replace('"model"', '"mod\\u0065l"').replace(
                    ": ", " :\n"
                )
    return path, text, headers


@pytest.mark.parametrize("style", ALL_PATHS)
async def test_no_odd_spelling_reaches_an_upstream_that_no_money_is_left_for(start, aiohttp_server, style):
    reached = []

    async def lenient(request):
        reached.append(request.raw_path)
        return web.json_response({})

    app = web.Application()
    app.router.add_route("*", "/{rest:.*}", lenient)
    url = str((await aiohttp_server(app)).make_url(""))
    upstreams = {kind: {"kind": kind, "url": url} for kind in ("openai", "anthropic", "gemini", "bedrock")}
    proxy = await start("limits: {cost: 0}", upstreams=upstreams)

    for seed in range(60):
        path, text, headers = oddly_spelt(style, random.Random(seed))
        async with proxy.http.post(URL(proxy.url + path, encoded=True), data=text.encode(), headers=headers) as reply:
            assert (400 <= reply.status < 500, reached) == (True, []), (path, text)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ('"model": "dear"', "'model' twice"),
        ('"mod\\u0065l": "test-model"', "'model' twice"),
        ('"max_tokens": 20000, "x": NaN', "'max_tokens' twice"),
        ('"max_tokens": 20000', "'max_tokens' twice"),
        ('"Model": "dear"', "lower case"),
        ('"generationConfig": {}, "generation_config": {}', "both"),
    ],
)
async def test_a_key_that_servers_could_read_in_two_ways_is_refused(start, provider, extra, message):
    body = f"{{{extra}, {json.dumps(request_body('anthropic'))[1:]}"

    reply = await (await start()).post("/anthropic/v1/messages", data=body)

    assert (reply.status, message in reply.data.decode(), provider.asked) == (400, True, [])


async def test_so_is_an_mcp_call_with_two_methods(start, partner):
    proxy = await start(upstreams={"docs": {"kind": "mcp", "url": partner.url}})

    reply = await proxy.post(
        "/docs", data='{"id": 1, "method": "tools/call", "params": {"name": "a"}, "method": "ping"}'
    )

    assert (reply.status, partner.requests) == (400, [])


def test_a_critic_reads_an_old_message_that_is_not_utf_8():
    old = b'{"role":"user","content":"Go."},{"role":"assistant","content":"Yes."},{"role":"user","content":"caf\xe9"}'
    latest = b',{"role":"assistant","content":"Hm."},{"role":"user","content":"Well?"}' * 2
    asked = parsers.RUN.request(CHAT, b'{"model":"m","messages":[%s%s]}' % (old, latest))

    parts = asked.for_a_critic(State(), parsers.RUN.config.policies[0], ())

    assert "caf\N{REPLACEMENT CHARACTER}" in [part.text for part in parts]


def test_a_result_in_a_turn_of_the_model_answers_its_call():
    use = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "read", "input": {}}]}
    result = {"role": "assistant", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "Read."}]}
    body = {"model": "m", "messages": [{"role": "user", "content": "Go."}, use, result]}
    asked = parsers.RUN.request(ANTHROPIC, json.dumps(body).encode())

    assert [answer.text for answer in reading.answers(asked.conversation, None)] == ["Read."]


@pytest.mark.slow
def test_no_parser_fails_on_a_value_of_another_type():
    fed = 0
    for seed in samples.seeds():
        chance, places = random.Random(seed[0]), list(samples.VALUE.finditer(seed))
        for place in chance.sample(places, min(len(places), 40)):
            for value in chance.sample(samples.ODD, 4):
                parsers.feed(seed[: place.start()] + value + seed[place.end() :])
                fed += 1
    assert fed > 1000
