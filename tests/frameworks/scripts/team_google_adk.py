"""Teams on Google's Agent Development Kit. Its argument names the pattern."""

import asyncio
import sys

from google.adk.agents import LlmAgent, SequentialAgent
from google.adk.runners import InMemoryRunner
from google.adk.tools.agent_tool import AgentTool
from toolbox import LEAD, RESEARCHER, TASK, TOOLS, WRITER

MODEL = "gemini-3-flash-preview"
researcher = LlmAgent(name="researcher", model=MODEL, instruction=RESEARCHER, tools=TOOLS)
writer = LlmAgent(name="writer", model=MODEL, instruction=WRITER, tools=TOOLS)
if sys.argv[1] == "agent_tool":
    team = LlmAgent(name="lead", model=MODEL, instruction=LEAD, tools=[AgentTool(researcher)])
elif sys.argv[1] == "sub_agents":
    team = LlmAgent(name="lead", model=MODEL, instruction=LEAD, sub_agents=[researcher, writer])
else:
    team = SequentialAgent(name="steps", sub_agents=[researcher, writer])
events = asyncio.run(InMemoryRunner(team).run_debug(TASK, quiet=True))
print(f"answer: {events[-1].content.parts[-1].text}")
