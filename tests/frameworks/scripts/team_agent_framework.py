"""Teams on Microsoft Agent Framework. Its argument is as_tool or sequential."""

import asyncio
import sys

from agent_framework import Agent
from agent_framework.openai import OpenAIChatClient
from agent_framework.orchestrations import SequentialBuilder
from toolbox import LEAD, RESEARCHER, TASK, TOOLS, WRITER


async def main(pattern):
    model = OpenAIChatClient(model="gpt-5.5")
    researcher = Agent(model, RESEARCHER, name="researcher", tools=TOOLS)
    if pattern == "as_tool":
        team = Agent(model, LEAD, name="lead", tools=[researcher.as_tool()])
    else:
        writer = Agent(model, WRITER, name="writer", tools=TOOLS)
        team = SequentialBuilder(participants=[researcher, writer]).build().as_agent()
    print(f"answer: {(await team.run(TASK)).messages[-1].text}")


asyncio.run(main(sys.argv[1]))
