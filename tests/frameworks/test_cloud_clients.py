"""The clouds' own clients, unmodified, with stand-in keys and no trajectory id, behind a gate that checks the login."""

import pytest

from tests.frameworks.harness import PYTHON, PYTHON_APART, run_script
from tests.support.clouds import AUTH, REGION
from tests.support.provider import Turn, asks, call

pytestmark = pytest.mark.frameworks

OBSERVATION = b"[runbrake] budget_exceeded: search_web was not run"
CLIENTS = {
    "boto3": ("with_boto3.py", PYTHON, "aws"),
    "strands": ("with_strands.py", PYTHON_APART, "aws"),
    "anthropic-bedrock": ("with_hosted_claude.py bedrock create", PYTHON, "aws"),
    "anthropic-bedrock-stream": ("with_hosted_claude.py bedrock stream", PYTHON, "aws"),
    "anthropic-vertex-stream": ("with_hosted_claude.py vertex stream", PYTHON, "google"),
    "genai-vertex": ("with_genai_on_vertex.py", PYTHON, "google"),
}


def variables(url):
    return {
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": f"{url}/cloud",
        "ANTHROPIC_BEDROCK_BASE_URL": f"{url}/cloud",
        "ANTHROPIC_VERTEX_BASE_URL": f"{url}/cloud/v1",
        "GOOGLE_GEMINI_BASE_URL": f"{url}/cloud/aiplatform.googleapis.com",
        "GOOGLE_GENAI_USE_VERTEXAI": "true",
        "GOOGLE_CLOUD_PROJECT": "test-project",
        "GOOGLE_CLOUD_LOCATION": "global",
        "AWS_REGION": REGION,
        "AWS_DEFAULT_REGION": REGION,
        **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"), "stand-in"),
    }


@pytest.mark.parametrize("client", CLIENTS)
async def test_a_tool_budget_is_enforced_and_a_step_cap_stops_with_no_retry(start, provider, clouds, tmp_path, client):
    command, python, cloud = CLIENTS[client]
    upstream = {"kind": "bedrock" if cloud == "aws" else "anthropic", "url": clouds.url, "auth": AUTH[cloud]}
    policy = "{limits: {steps: 4}, tools: {search_web: {calls: 2}}}"
    proxy = await start.process(policy, environment=clouds.environment(cloud), upstreams={"cloud": upstream})

    provider.play(*(asks(call("search_web", query=f"tower {number}")) for number in range(3)), Turn("It is tall."))
    done = await run_script(command, proxy, tmp_path / "budget", python, variables=variables)

    assert (done.status, done.printed("answer")) == (0, ["It is tall."]), done.errors
    assert done.printed("ran") == ["search_web tower 0", "search_web tower 1"]
    assert [OBSERVATION in asked.raw for asked in provider.asked] == [False, False, False, True]
    assert (len(done.requests), len(done.trajectories)) == (3, 1)

    provider.script = lambda asked: asks(call("read_page", title=f"Page {asked.turns}"))
    stopped = await run_script(command, proxy, tmp_path / "cap", python, variables=variables)

    assert (stopped.status != 0, "step_limit" in stopped.errors) == (True, True), stopped.errors
    assert (len(stopped.printed("ran")), len(stopped.requests)) == (4, 5)
    assert len(clouds.passed) == len(provider.asked) == 8
    assert not any("stand-in" in str(request.headers) for request in clouds.passed)
