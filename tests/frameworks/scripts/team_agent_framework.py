"""Teams on Microsoft Agent Framework. Its argument names the pattern."""

import asyncio
import sys

from agent_framework import Agent
from agent_framework.openai import OpenAIChatClient
from agent_framework.orchestrations import HandoffBuilder, SequentialBuilder
from toolbox import LEAD, RESEARCHER, TASK, TOOLS, WRITER


async def main(pattern):
    model = OpenAIChatClient(model="gpt-5.5")
    researcher = Agent(model, RESEARCHER, name="researcher", tools=TOOLS)
    if pattern == "as_tool":
        team = Agent(model, LEAD, name="lead", tools=[researcher.as_tool()])
    elif pattern == "handoffs":
        roles = {"lead": LEAD, "researcher": RESEARCHER, "writer": WRITER}
        settings = {"tools": TOOLS, "require_per_service_call_history_persistence": True}
        agents = [Agent(model, instructions, name=name, **settings) for name, instructions in roles.items()]
        workflow = HandoffBuilder(participants=agents).with_start_agent(agents[0]).build()
        print(f"answer: {(await workflow.run(TASK)).get_outputs()[-1].text}")
        return
    else:
        writer = Agent(model, WRITER, name="writer", tools=TOOLS)
        team = SequentialBuilder(participants=[researcher, writer]).build().as_agent()
    print(f"answer: {(await team.run(TASK)).messages[-1].text}")


asyncio.run(main(sys.argv[1]))
