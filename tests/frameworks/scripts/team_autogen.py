"""Teams on AutoGen's AgentChat. Its argument names the pattern."""

import asyncio
import sys

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.conditions import SourceMatchTermination
from autogen_agentchat.teams import RoundRobinGroupChat, SelectorGroupChat, Swarm
from autogen_ext.models.openai import OpenAIChatCompletionClient
from toolbox import LEAD, RESEARCHER, TASK, TOOLS, WRITER

model = OpenAIChatCompletionClient(model="gpt-5")


def agent(name, instructions, **settings):
    return AssistantAgent(name, model, tools=TOOLS, system_message=instructions, max_tool_iterations=5, **settings)


researcher, writer = agent("researcher", RESEARCHER), agent("writer", WRITER)
until = {"termination_condition": SourceMatchTermination(["writer"])}
if sys.argv[1] == "round_robin":
    team = RoundRobinGroupChat([researcher, writer], **until)
elif sys.argv[1] == "swarm":
    lead = agent("lead", LEAD, handoffs=["researcher", "writer"])
    team = Swarm([lead, agent("researcher", RESEARCHER, handoffs=["lead"]), writer], **until)
else:
    team = SelectorGroupChat([researcher, writer], model, allow_repeated_speaker=True, **until)
print(f"answer: {asyncio.run(team.run(task=TASK)).messages[-1].content}")
