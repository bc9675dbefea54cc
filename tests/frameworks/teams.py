"""The teams under test: how to start each, and what its models reply in a healthy run, in order.

A call comes with no text. A delegated task has about 170 characters, and an answer about 450.
"""

from dataclasses import dataclass, field
from pathlib import Path

from tests.frameworks.harness import PYTHON, PYTHON_APART
from tests.support.provider import Turn, asks, call

HEIGHT_TASK = (
    "Find out how tall the tower is today, with its antennas and without them. Use the operator's own figures "
    "where you can, and say in which year each of them was measured."
)
HISTORY_TASK = (
    "Look up how the height of the tower has changed since it opened.\nList each addition to the top with its date, "
    "and note any point on which the sources do not agree."
)
HEIGHT = (
    "The operator gives the height as 330 metres, measured in 2022 after a new radio antenna was lifted into place "
    "by helicopter. Without any antenna the iron structure reaches 300 metres, and the highest floor that is open "
    "to the public lies at 276 metres. Two travel guides still print 324 metres, which was right until that year. "
    "On a hot day the metal expands, so the top can stand some centimetres higher than it does in winter."
)
HISTORY = (
    "When it opened in 1889 the tower stood 312 metres tall, counting its flagpole. A broadcasting mast took it to "
    "about 321 metres in 1957, and further work on that mast brought it to 324 metres in 2000. The latest six metres "
    "came with digital radio. The sources differ by up to a metre on the figure for 1957, since some of them measure "
    "from the foot of the north pillar and others from the ground at the centre of the square."
)
ANSWER = (
    "Visitors will find a tower that is 330 metres high, about as much as a building of eighty storeys. It has not "
    "always been so tall: three generations of aerials have been added since the nineteenth century, the last of "
    "them only a few years ago. Lifts go most of the way up, to a platform with a view of some seventy kilometres "
    "in clear weather. If your guidebook has a smaller number, it was printed before the most recent change."
)
OUTAGE = object()
"""In place of a reply: the provider answers 503."""


@dataclass
class Team:
    command: str
    replies: list
    cut: int
    """How many steps the team gets before a limit or a stop. By then it is past its first conversation."""
    sub_agents: int = 0
    side: int = 0
    """How many of its conversations have each of these roles."""
    policy: str = ""
    trajectories: dict = field(default_factory=dict)
    """That section of the config."""
    python: Path = PYTHON

    @property
    def turns(self):
        return [reply for reply in self.replies if reply is not OUTAGE]


def uses(tool, /, **arguments):
    return asks(call(tool, **arguments))


def search(subject):
    return uses("search_web", query=subject)


def read(subject):
    return uses("read_page", title=subject)


def research(subject):
    return [search(subject), read(subject)]


def transfer(name):
    return uses(f"transfer_to_{name}")


def final_answer(text):
    return uses("final_answer", answer=text)


def code(line):
    """With no closing tag: that is a stop sequence, which a provider leaves out."""
    return Turn(f"Thought: On to the next step.\n<code>\n{line}\n")


def delegating(command, tool, argument, others=None, answers=Turn, **fields):
    """A lead gives two tasks to a researcher, one after the other, and then answers."""
    replies = []
    for task, subject, report in ((HEIGHT_TASK, "height", HEIGHT), (HISTORY_TASK, "history", HISTORY)):
        replies += [uses(tool, **{argument: task}, **others or {}), *research(subject), answers(report)]
    return Team(command, [*replies, answers(ANSWER)], cut=6, sub_agents=2, **fields)


def in_a_row(command, **fields):
    """A researcher reports, and a writer goes on from that report."""
    return Team(command, [*research("height"), Turn(HEIGHT), *research("history"), Turn(ANSWER)], cut=4, **fields)


def handing_over(command, to, **fields):
    """The work goes from a lead to a researcher, back to the lead, and on to a writer, who answers."""
    replies = [to("researcher"), *research("height"), to("lead"), to("writer"), *research("history"), Turn(ANSWER)]
    return Team(command, replies, cut=6, **fields)


CREWAI = {"trajectories": {"restart_window": "30s"}, "python": PYTHON_APART}

TEAMS = {
    "agents-as-tool": delegating("team_openai_agents.py as_tool", "researcher", "input"),
    # The two sub-agents race for the replies. Whichever gets which, each ends at a report.
    "agents-parallel-tools": Team(
        "team_openai_agents.py as_tool",
        [
            asks(call("researcher", input=HEIGHT_TASK), call("researcher", input=HISTORY_TASK)),
            *(search("height"), search("history"), Turn(HEIGHT), Turn(HISTORY)),
            Turn(ANSWER),
        ],
        cut=5,
        sub_agents=2,
    ),
    "agents-handoffs": handing_over("team_openai_agents.py handoffs", transfer),
    "agents-filtered-handoffs": handing_over("team_openai_agents.py filtered_handoffs", transfer),
    "langchain-fallback": Team(
        "team_langchain.py fallback",
        [*research("height"), OUTAGE, search("history"), OUTAGE, read("history"), search("view"), Turn(ANSWER)],
        cut=4,
    ),
    "langchain-summaries": Team(
        "team_langchain.py summaries",
        [*research("height"), search("view"), Turn(HEIGHT), *research("history"), Turn(HISTORY), Turn(ANSWER)],
        cut=6,
        side=2,
    ),
    "langgraph-supervisor": Team(
        "team_langchain.py supervisor",
        [
            *(transfer("researcher"), *research("height"), Turn(HEIGHT)),
            *(transfer("writer"), *research("history"), Turn(HISTORY)),
            Turn(ANSWER),
        ],
        cut=6,
    ),
    "deepagents": delegating("team_langchain.py deep_agent", "task", "description", {"subagent_type": "researcher"}),
    "crewai-tasks": in_a_row("team_crewai.py tasks", **CREWAI),
    "crewai-manager": delegating(
        "team_crewai.py manager",
        "delegate_work_to_coworker",
        "task",
        {"context": "A visitor has asked.", "coworker": "researcher"},
        **CREWAI,
    ),
    "autogen-round-robin": in_a_row("team_autogen.py round_robin"),
    "autogen-swarm": handing_over("team_autogen.py swarm", transfer),
    "adk-agent-tool": delegating("team_google_adk.py agent_tool", "researcher", "request", python=PYTHON_APART),
    "adk-sub-agents": handing_over(
        "team_google_adk.py sub_agents", lambda name: uses("transfer_to_agent", agent_name=name), python=PYTHON_APART
    ),
    "adk-sequential": in_a_row("team_google_adk.py sequential", python=PYTHON_APART),
    "pydantic-delegation": delegating("team_pydantic_ai.py", "researcher", "question"),
    "smolagents-managed": delegating(
        "team_smolagents.py ToolCallingAgent",
        "researcher",
        "task",
        answers=final_answer,
        policy="finish_tools: {final_answer: completed}",
    ),
    "smolagents-code-manager": Team(
        "team_smolagents.py CodeAgent",
        [
            *(code(f"print(researcher(task={HEIGHT_TASK!r}))"), *research("height"), final_answer(HEIGHT)),
            *(code(f"print(researcher(task={HISTORY_TASK!r}))"), *research("history"), final_answer(HISTORY)),
            code(f"final_answer({ANSWER!r})"),
        ],
        cut=6,
        sub_agents=2,
        policy=r"""
finish_tools: {final_answer: completed}
text_actions: {pattern: '\b(?P<tool>researcher|final_answer)\((?P<args>.*)\)'}""",
    ),
    "llamaindex-workflow": handing_over(
        "team_llama_index.py", lambda name: uses("handoff", to_agent=name, reason="It is their turn.")
    ),
    "agent-framework-as-tool": delegating("team_agent_framework.py as_tool", "researcher", "task"),
    "agent-framework-sequential": in_a_row("team_agent_framework.py sequential"),
    "agent-framework-handoffs": handing_over(
        "team_agent_framework.py handoffs", lambda name: uses(f"handoff_to_{name}")
    ),
    "agno-team": delegating("team_agno.py", "delegate_task_to_member", "task", {"member_id": "researcher"}),
    "strands-graph": in_a_row("team_strands.py graph", python=PYTHON_APART),
}

# Somewhere in each of these, a conversation opens with nothing that ties it to the ones before.
NEED_AN_ID = {
    "agents-side-by-side": in_a_row("team_openai_agents.py side_by_side"),
    "autogen-selector": Team(
        "team_autogen.py selector",
        [Turn("researcher"), *research("height"), Turn(HEIGHT), Turn("writer"), *research("history"), Turn(ANSWER)],
        cut=6,
    ),
    "strands-swarm": Team(
        "team_strands.py swarm",
        [
            *research("height"),
            uses("handoff_to_agent", agent_name="writer", message=HISTORY_TASK),
            Turn("I have handed over."),
            *research("history"),
            Turn(ANSWER),
        ],
        cut=5,
        python=PYTHON_APART,
    ),
}
