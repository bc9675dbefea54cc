"""Teams on the OpenAI Agents SDK. Its argument names the pattern."""

import asyncio
import sys

from agents import Agent, Runner, function_tool, handoff
from agents.extensions.handoff_filters import remove_all_tools
from toolbox import LEAD, RESEARCHER, TASK, TOOLS, WRITER

tools = list(map(function_tool, TOOLS))
lead = Agent(name="lead", instructions=LEAD, model="gpt-5.5")
researcher = Agent(name="researcher", instructions=RESEARCHER, model="gpt-5.5", tools=tools)
writer = Agent(name="writer", instructions=WRITER, model="gpt-5.5", tools=tools)


async def as_tool():
    lead.tools = [researcher.as_tool("researcher", "Researches one question.")]
    return await Runner.run(lead, TASK)


async def handoffs(input_filter=None):
    lead.handoffs = [handoff(agent, input_filter=input_filter) for agent in (researcher, writer)]
    researcher.handoffs = [handoff(lead, input_filter=input_filter)]
    return await Runner.run(lead, TASK)


async def filtered_handoffs():
    return await handoffs(remove_all_tools)


async def side_by_side():
    """The program itself starts two agents, and neither reads a word of the other."""
    await Runner.run(researcher, TASK)
    return await Runner.run(writer, "Write a note on the tower for a visitor.")


pattern = {each.__name__: each for each in (as_tool, handoffs, filtered_handoffs, side_by_side)}[sys.argv[1]]
print(f"answer: {asyncio.run(pattern()).final_output}")
