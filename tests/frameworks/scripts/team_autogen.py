"""Teams on AutoGen's AgentChat. Its argument names the pattern."""

import asyncio
import sys

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.conditions import SourceMatchTermination
from autogen_agentchat.teams import RoundRobinGroupChat, SelectorGroupChat
from autogen_ext.models.openai import OpenAIChatCompletionClient
from toolbox import RESEARCHER, TASK, TOOLS, WRITER

model = OpenAIChatCompletionClient(model="gpt-5")
agents = [
    AssistantAgent(name, model, tools=TOOLS, system_message=instructions, max_tool_iterations=5)
    for name, instructions in (("researcher", RESEARCHER), ("writer", WRITER))
]
written = SourceMatchTermination(["writer"])
if sys.argv[1] == "round_robin":
    team = RoundRobinGroupChat(agents, termination_condition=written)
else:
    team = SelectorGroupChat(agents, model, termination_condition=written, allow_repeated_speaker=True)
print(f"answer: {asyncio.run(team.run(task=TASK)).messages[-1].content}")
