"""An agent on the OpenAI Agents SDK. Its argument is run, streamed or chained."""

import asyncio
import sys

from agents import Agent, Runner, function_tool
from toolbox import TASK, TOOLS


async def main(mode):
    agent = Agent(name="Researcher", instructions="Be brief.", model="gpt-5.5", tools=list(map(function_tool, TOOLS)))
    if mode == "streamed":
        result = Runner.run_streamed(agent, TASK)
        async for _ in result.stream_events():
            pass
    else:
        result = await Runner.run(agent, TASK, auto_previous_response_id=mode == "chained")
    print(f"answer: {result.final_output}")


asyncio.run(main(sys.argv[1]))
