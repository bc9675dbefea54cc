"""Real frameworks, unmodified and with no trajectory id, are bounded by a policy."""

import json
import re

import pytest

from tests.frameworks.clients import ANSWER, CLIENTS, WritesCode
from tests.frameworks.harness import run_script
from tests.support.provider import call

pytestmark = pytest.mark.frameworks

OBSERVATION = "[runbrake] budget_exceeded: search_web was not run"


@pytest.fixture(params=CLIENTS)
def client(request):
    return CLIENTS[request.param]


@pytest.fixture
def run(client, start, provider, tmp_path):
    """Runs the client under a policy. Gives the run, and the one trajectory that it made."""

    async def run(policy):
        proxy = await start(f"{policy}\n{client.policy}")
        done = await run_script(client.command, proxy, tmp_path / "home")
        assert provider.rejected == []
        spoken = {(asked.format, asked.streamed) for asked in provider.asked}
        assert spoken == {(client.format, client.streams)}, done.errors
        assert len(done.trajectories) == 1, f"{len(done.requests)} requests were not joined into one trajectory"
        return done, await proxy.settled(*done.trajectories)

    return run


def read(asked):
    return json.dumps(asked.prefix["messages"])


def search(number):
    return call("search_web", query=f"tower {number}")


def counts(trajectory, tool):
    return trajectory["tools"][tool]["calls"], trajectory["tools"][tool]["refused"]


def assert_stopped_at_the_step_cap(done, trajectory, logged):
    [ending] = logged("trajectory_ended")
    assert (ending["trajectory"], ending["outcome"]) == (trajectory["id"], "step_limit")
    assert done.status != 0
    assert done.printed("answer") == []
    assert re.search(rf"step_limit.*{re.escape(ending['reason'])}", done.errors), done.errors


async def test_a_tool_budget_is_enforced_and_the_model_reads_why(client, run, provider):
    def model(asked):
        if "The text of Towers." in read(asked):
            return client.answers()
        return client.asks(call("read_page", title="Towers") if OBSERVATION in read(asked) else search(asked.turns))

    provider.script = model

    done, trajectory = await run("tools: {search_web: {calls: 2}}")

    assert (done.status, done.printed("answer")) == (0, [ANSWER]), done.errors
    assert done.printed("ran") == ["search_web tower 0", "search_web tower 1", "read_page Towers"]
    assert [read(asked).count(OBSERVATION) for asked in provider.asked] == [0, 0, 0, 1, 1]
    provider.assert_history_only_grew()
    assert len(done.requests) == 4
    assert (trajectory["outcome"], trajectory["steps"], counts(trajectory, "search_web")) == (client.outcome, 5, (2, 1))
    assert trajectory["tokens"] == {"input": provider.input, "output": provider.output, "cached": 0}


async def test_a_batch_runs_only_the_calls_that_fit(client, run, provider):
    batch = client.asks(search(0), call("read_page", title="Towers"))
    provider.play(batch, client.answers())

    done, trajectory = await run("tools: {search_web: {calls: 0}}")

    assert (done.status, done.printed("answer")) == (0, [ANSWER]), done.errors
    assert OBSERVATION in read(provider.asked[1])
    # A piece of code cannot be delivered in part.
    assert done.printed("ran") == ([] if isinstance(client, WritesCode) else ["read_page Towers"])
    assert (trajectory["outcome"], trajectory["steps"], counts(trajectory, "search_web")) == (client.outcome, 2, (0, 1))


async def test_a_step_cap_stops_the_agent_with_our_message_and_no_retry(client, run, provider, logged):
    provider.script = lambda asked: client.asks(search(asked.turns))

    done, trajectory = await run("limits: {steps: 3}")

    assert_stopped_at_the_step_cap(done, trajectory, logged)
    assert (len(done.printed("ran")), len(provider.asked), len(done.requests)) == (3, 3, 4)


async def test_a_stop_in_the_middle_of_a_reply_is_as_loud(client, run, provider, logged):
    provider.script = lambda asked: client.asks(search(asked.turns))

    done, trajectory = await run("limits: {steps: 2}\ntools: {search_web: {calls: 0}}")

    assert_stopped_at_the_step_cap(done, trajectory, logged)
    assert (done.printed("ran"), len(provider.asked), len(done.requests)) == ([], 2, 1)


@pytest.mark.parametrize("client", ["smolagents-tools", "smolagents-code"], indirect=True)
@pytest.mark.parametrize("good", [0, 1])
async def test_a_step_cap_stops_an_agent_whose_calls_keep_failing(client, run, provider, logged, good):
    """A ToolCallingAgent leaves a failed turn out of its history, and adds the error to the last user message."""
    failing = [client.asks(call("search_web", wrong=number)) for number in range(5)]
    provider.play(*[client.asks(search(0))] * good, *failing, client.answers())

    done, trajectory = await run("limits: {steps: 4}")

    assert_stopped_at_the_step_cap(done, trajectory, logged)
    assert (len(done.printed("ran")), len(provider.asked), len(done.requests)) == (good, 4, 5)
