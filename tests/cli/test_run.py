"""`runbrake run`."""

import asyncio
import json
import signal
import sys
from asyncio.subprocess import PIPE

import pytest

from runbrake.cli import serve
from runbrake.cli.environment import STAND_IN, Routes
from runbrake.cli.run_summary import summary
from runbrake.config.load import load
from runbrake.sidecar import Sidecar
from tests.support.provider import Turn, asks, call
from tests.support.proxy import KEY

AGENT = """
import openai
client, messages = openai.OpenAI(), [{"role": "user", "content": "Find it."}]
create = client.chat.completions.create
try:
    while (message := create(model="test-model", messages=messages).choices[0].message).tool_calls:
        messages += [message, {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "Nothing."}]
    print(message.content)
except openai.APIError:
    print("swallowed")
"""
SHOW = "import json, os; print(json.dumps(dict(os.environ)))"


@pytest.fixture
def launch(start):
    async def launch(script, policy="", environment=None, **sections):
        command = [sys.executable, "-m", "runbrake", "run", "--config", start.write(policy, **sections), "--"]
        command += [sys.executable, "-c", script] if isinstance(script, str) else script
        variables = {"OPENAI_API_KEY": KEY} | (environment or {})
        return await asyncio.create_subprocess_exec(
            *command, env=variables, stdout=PIPE, stderr=PIPE, start_new_session=True
        )

    return launch


async def outcome(process):
    out, err = await process.communicate()
    return process.returncode, out.decode(), err.decode()


async def test_a_healthy_agent_gets_a_summary(launch, provider):
    provider.play(asks(call("search_web")), asks(call("search_web", again=1)), Turn("Found it."))

    status, out, err = await outcome(await launch(AGENT, "tools: {search_web: {calls: 1}}"))

    assert (status, out) == (0, "Found it.\n")
    assert err.splitlines() == [
        "runbrake: completed",
        f"  policy test, 3 steps, {provider.input} tokens in and 60 out, {provider.bill.normalize()} USD",
        "  search_web: 1 run, 1 refused",
    ]


async def test_a_limit_is_never_a_success_even_if_the_agent_swallows_the_error(launch, provider):
    provider.script = lambda asked: asks(call("read", n=asked.turns))

    status, out, err = await outcome(
        await launch(AGENT, "limits: {steps: 2}", {"OPENAI_CUSTOM_HEADERS": "X-Trajectory-Id: own"})
    )

    assert (status, out) == (3, "swallowed\n")
    assert err.startswith("runbrake: step_limit: it has used 2 of 2 steps")


async def test_an_upstream_that_the_environment_names_is_kept_and_gets_no_key_meant_for_another(
    launch, provider, partner
):
    configured = {"openai": {"kind": "openai", "url": partner.url, "headers": {"Authorization": "Bearer ${REAL_KEY}"}}}
    environment = {"OPENAI_BASE_URL": f"{provider.url}/openai/v1/", "REAL_KEY": "sk-fake-real-key"}

    assert (await outcome(await launch(AGENT, environment=environment, upstreams=configured)))[:2] == (0, "Done.\n")

    request = provider.asked[0].request
    assert (request.path, request.headers["Authorization"]) == ("/openai/v1/chat/completions", f"Bearer {KEY}")
    assert partner.requests == []


async def test_the_agents_environment(launch, provider):
    keyed = {
        "openai": {"kind": "openai", "url": provider.url, "headers": {"Authorization": "Bearer ${OPENAI_API_KEY}"}}
    }

    keyed["second"] = keyed["openai"] | {"headers": {"api-key": "${SECOND_KEY}"}}

    _, out, err = await outcome(
        await launch(
            SHOW,
            environment={"NO_PROXY": "internal", "SECOND_KEY": "fake", "AZURE_OPENAI_ENDPOINT": provider.url},
            upstreams=keyed,
        )
    )

    seen = json.loads(out)
    names = ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL")
    assert [seen[name].removeprefix(seen["RUNBRAKE_URL"]) for name in names] == ["/openai/v1", "/anthropic", "/gemini"]
    assert (seen["OPENAI_API_BASE"], seen["ANTHROPIC_API_URL"]) == (seen[names[0]], seen[names[1]])
    assert seen["OPENAI_API_KEY"] == seen["SECOND_KEY"] == "held-by-runbrake"
    assert seen["AZURE_OPENAI_ENDPOINT"] == seen["RUNBRAKE_URL"] + "/azure-openai-endpoint"
    assert seen["NO_PROXY"] == "internal,127.0.0.1"
    assert "no counted request reached the proxy" in err


BEDROCK = {"kind": "bedrock", "url": "https://bedrock-runtime.us-east-1.amazonaws.com"}
SIGNED = BEDROCK | {"auth": {"aws": {"region": "us-east-1"}}}


@pytest.fixture
def routes(start, tmp_path):
    """Nothing is started, so no library looks for a credential."""

    def routes(upstreams, **variables):
        environment = {"HOME": str(tmp_path), "AWS_EC2_METADATA_DISABLED": "true"} | variables
        start.upstreams.pop("bedrock", None)
        return Routes(load(start.write("", upstreams)).config, environment)

    return routes


def test_a_clouds_variables_are_set_only_if_the_config_has_an_upstream_there(routes):
    vertex = {"url": "https://us-east5-aiplatform.googleapis.com"}
    upstreams = {"aws": SIGNED, "anthropic": vertex | {"kind": "anthropic"}, "g": vertex | {"kind": "gemini"}}
    expected = {
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": "/aws",
        "ANTHROPIC_BEDROCK_BASE_URL": "/aws",
        "ANTHROPIC_VERTEX_BASE_URL": "/anthropic/v1",
        "GOOGLE_VERTEX_BASE_URL": "/g/aiplatform.googleapis.com",
    }
    own = {"AWS_ENDPOINT_URL_BEDROCK_RUNTIME": BEDROCK["url"]}

    assert expected.items() <= routes(upstreams).environment("").items()
    without = routes({}, **own).environment("")
    assert {name: without[name] for name in without.keys() & {*expected, "AWS_ACCESS_KEY_ID"}} == own


def test_googles_other_variable_leads_to_vertex_if_the_environment_asks_for_that(routes):
    upstreams = {"g": {"kind": "gemini", "url": "https://aiplatform.googleapis.com"}}

    def base(**variables):
        return routes(upstreams, **variables).environment("")["GOOGLE_GEMINI_BASE_URL"]

    assert (base(), base(GOOGLE_GENAI_USE_VERTEXAI="TRUE")) == ("/gemini", "/g/aiplatform.googleapis.com")


def test_azures_clients_are_pointed_at_the_upstream_on_their_host(routes):
    host = "https://name.services.ai.azure.com"
    upstreams = {kind[0]: {"kind": kind, "url": host, "auth": {"azure": {}}} for kind in ("openai", "anthropic")}
    own = {"AZURE_OPENAI_ENDPOINT": f"{host}/", "ANTHROPIC_FOUNDRY_BASE_URL": f"{host}/anthropic"}

    unset = routes(upstreams).environment("")
    found = routes(upstreams, **own)

    assert [unset.get(variable) for variable in own] == ["/o", None]
    kept = [found.config.upstreams[found.environment("")[variable].strip("/")] for variable in own]
    assert [(upstream.url, upstream.auth.cloud) for upstream in kept] == [(url, "azure") for url in own.values()]


def test_the_greeting_of_serve_shows_a_clouds_variables(routes, capsys):
    serve._greet(routes({"aws": SIGNED}).config, Sidecar("http://sidecar", "", None, None), None)

    assert "export AWS_ENDPOINT_URL_BEDROCK_RUNTIME=http://sidecar/t/run-1/aws\n" in capsys.readouterr().out


def test_stand_in_aws_keys_are_only_for_an_agent_with_no_identity(routes, tmp_path):
    upstreams = {"bedrock": BEDROCK | {"headers": {"Authorization": "Bearer ${AWS_BEARER_TOKEN_BEDROCK}"}}}

    def key(**variables):
        seen = routes(upstreams, AWS_BEARER_TOKEN_BEDROCK="fake", **variables).environment("")
        assert "AWS_BEARER_TOKEN_BEDROCK" not in seen
        return seen.get("AWS_ACCESS_KEY_ID")

    assert (key(), key(AWS_ACCESS_KEY_ID="own"), key(AWS_WEB_IDENTITY_TOKEN_FILE="token")) == (STAND_IN, "own", None)
    (tmp_path / ".aws").mkdir()
    assert key() is None


def test_a_cloud_endpoint_that_is_set_is_the_upstream_and_gets_no_token_meant_for_another(routes):
    private = "https://vpce-1.bedrock-runtime.eu-west-2.vpce.amazonaws.com"
    azure = {"kind": "openai", "url": "https://name.openai.azure.com", "auth": {"azure": {}}}
    found = routes(
        {"bedrock": SIGNED, "openai": azure},
        AWS_ENDPOINT_URL_BEDROCK_RUNTIME=private,
        OPENAI_BASE_URL="https://other.invalid/v1",
    )

    def upstream(variable):
        return found.config.upstreams[found.environment("")[variable].strip("/")]

    bedrock = upstream("AWS_ENDPOINT_URL_BEDROCK_RUNTIME")
    assert (bedrock.url, bedrock.auth.aws.region) == (private, "eu-west-2")
    assert upstream("OPENAI_BASE_URL").auth is None


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
async def test_signals_are_forwarded(launch, number):
    # The launcher sets its handlers just after it has started the agent. It has done so once it answers a request.
    script = f"""
import http.client, os, signal, sys, time
signal.signal({number}, lambda *_: sys.exit(7))
launcher = http.client.HTTPConnection(os.environ["RUNBRAKE_URL"].split("/")[2])
launcher.request("GET", "/")
launcher.getresponse()
print(flush=True)
time.sleep(60)
"""
    process = await launch(script)
    await process.stdout.readline()

    process.send_signal(number)

    assert (await outcome(process))[0] == 7


@pytest.mark.parametrize(
    ("command", "environment", "status", "says"),
    [
        ([], {}, 2, "give the agent's command"),
        (["no-such-program"], {}, 127, "cannot run 'no-such-program'"),
        ("import os; os.kill(os.getpid(), 9)", {}, 137, "runbrake:"),
        ("pass", {"OPENAI_BASE_URL": "localhost:8000"}, 2, "OPENAI_BASE_URL: expected an http://"),
    ],
)
async def test_what_goes_wrong(launch, command, environment, status, says):
    found, _, err = await outcome(await launch(command, environment=environment))

    assert (found, says in err) == (status, True)


async def test_the_summary_tells_of_shadow_verdicts_an_unpriced_model_and_a_misspelt_rule(start, provider):
    policy = "{mode: shadow, tools: {search-web: {calls: 1}, delete_file: {calls: 0}}}"
    proxy = await start(policy)
    provider.play(asks(call("search_web"), call("delete_file")), Turn("Done."))
    await proxy.agent("chat", model="homemade").run()

    said = summary(await proxy.trajectory(), load(start.write(policy)).config)

    for part in ("would have refused delete_file", "homemade has no price", "did you mean 'search_web'?"):
        assert part in said
    assert len((await proxy.api("trajectories?shadowed=true"))["trajectories"]) == 1
