"""A smolagents agent that manages another. Its argument is the manager's class: ToolCallingAgent or CodeAgent."""

import sys

import smolagents
from toolbox import TASK, TOOLS

settings = {"model": smolagents.OpenAIModel("gpt-5.5"), "verbosity_level": smolagents.LogLevel.OFF}
tools = list(map(smolagents.tool, TOOLS))
researcher = smolagents.ToolCallingAgent(tools, name="researcher", description="Researches.", **settings)
lead = getattr(smolagents, sys.argv[1])([], managed_agents=[researcher], **settings)
print(f"answer: {lead.run(TASK)}")
