"""A smolagents agent that manages another."""

from smolagents import LogLevel, OpenAIModel, ToolCallingAgent, tool
from toolbox import TASK, TOOLS

settings = {"model": OpenAIModel("gpt-5.5"), "verbosity_level": LogLevel.OFF}
researcher = ToolCallingAgent(list(map(tool, TOOLS)), name="researcher", description="Researches.", **settings)
lead = ToolCallingAgent([], managed_agents=[researcher], **settings)
print(f"answer: {lead.run(TASK)}")
