"""A run of several agents on a real framework, unmodified and with no trajectory id, is one trajectory."""

from collections import Counter
from dataclasses import replace

import pytest

from tests.frameworks.scripts.toolbox import LEAD
from tests.frameworks.teams import TEAMS
from tests.frameworks.trial import Trial, ends
from tests.support.provider import Turn

pytestmark = pytest.mark.frameworks


@pytest.fixture
def trial(name, start, provider, tmp_path):
    return Trial(TEAMS[name], start, provider, tmp_path / "home")


@pytest.mark.parametrize("name", TEAMS)
async def test_a_healthy_team_is_one_trajectory(trial, provider):
    trajectories = await trial.run()

    trial.assert_healthy()
    assert ends(trajectories) == [(trial.answered, "completed")]
    [trajectory] = trajectories
    assert trajectory["tokens"] == {"input": provider.input, "output": provider.output, "cached": 0}
    assert trajectory["identified_by"] == "inference"
    conversations = trajectory["conversations"]
    assert sum(each["steps"] for each in conversations) == trial.answered
    roles = Counter(each["role"] for each in conversations)
    assert (roles["sub_agent"], roles["side"]) == (trial.team.sub_agents, trial.team.side)
    assert await trial.proxy.metric("runbrake_unidentified_requests_total", result="lost") == 0


@pytest.mark.parametrize("name", TEAMS)
async def test_a_step_cap_binds_the_whole_team(trial):
    cap = trial.team.cut

    trajectories = await trial.run(f"limits: {{steps: {cap}}}")

    assert trial.answered == cap
    assert ends(trajectories) == [(cap, "step_limit")]
    trial.assert_told("step_limit")


@pytest.mark.parametrize("name", TEAMS)
async def test_no_call_leaves_after_an_operator_stops_the_team(trial, provider):
    trajectories = await trial.run(stop_at=trial.team.cut)

    assert len(provider.asked) == trial.asked_before_stop
    assert [each["outcome"] for each in trajectories] == ["killed"]
    trial.assert_told("killed")


@pytest.mark.parametrize(
    ("name", "cap"),
    [
        ("agents-filtered-handoffs", 1),
        ("agents-filtered-handoffs", 4),
        ("agents-filtered-handoffs", 5),
        ("agent-framework-handoffs", 6),
        ("autogen-swarm", 6),
    ],
)
async def test_a_run_that_was_stopped_amid_its_handoffs_leaves_the_next_run_of_that_prompt_alone(trial, cap):
    await trial.run(f"limits: {{steps: {cap}}}")

    trajectories = await trial.run_again()

    assert trial.answered == cap
    assert ends(trajectories) == [(cap, "step_limit")] * 2


@pytest.mark.parametrize("name", ["agents-as-tool", "agent-framework-as-tool", "agno-team", "crewai-manager"])
async def test_a_sub_agents_stop_leads_to_a_wrap_up_by_its_lead(trial, provider):
    cap = trial.team.cut
    trial.team = replace(trial.team, replies=[*trial.team.replies[:cap], Turn("I got halfway.")])

    trajectories = await trial.run(f"limits: {{steps: {cap}}}\non_limit: wrap_up")

    assert (trial.done.status, trial.done.printed("answer")) == (0, ["I got halfway."]), trial.done.errors
    assert LEAD in provider.asked[-1].raw.decode()
    assert ends(trajectories) == [(cap + 1, "step_limit")]


@pytest.mark.parametrize("name", ["deepagents", "adk-agent-tool", "pydantic-delegation", "langchain-summaries"])
async def test_there_is_no_wrap_up_where_the_framework_raises_before_the_main_agent_asks(trial):
    cap = trial.team.cut

    trajectories = await trial.run(f"limits: {{steps: {cap}}}\non_limit: wrap_up")

    assert ends(trajectories) == [(cap, "step_limit")]
    trial.assert_told("step_limit")


@pytest.mark.parametrize("name", ["crewai-tasks"])
async def test_an_operators_stop_needs_no_restart_window(trial, provider):
    trial.team = replace(trial.team, trajectories={})

    trajectories = await trial.run(stop_at=trial.team.cut)

    assert len(provider.asked) == trial.asked_before_stop
    assert [each["outcome"] for each in trajectories] == ["killed"]


@pytest.mark.parametrize("name", ["crewai-tasks"])
async def test_with_no_restart_window_a_restarted_task_escapes_the_cap_and_is_reported(trial, logged):
    """The first task is cut, since a later one quotes an answer, and that joins it."""
    trial.team = replace(trial.team, trajectories={})

    trajectories = await trial.run("limits: {steps: 2}")

    assert ends(trajectories)[0] == (2, "step_limit")
    assert trial.answered > 2
    assert logged("restart_window")


@pytest.mark.parametrize("name", ["crewai-tasks"])
async def test_a_restart_window_holds_a_restarted_task_to_the_cap(trial):
    trajectories = await trial.run("limits: {steps: 2}")

    assert trial.answered == 2
    assert ends(trajectories) == [(2, "step_limit")]
    trial.assert_told("step_limit")
