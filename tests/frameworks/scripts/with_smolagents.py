"""An agent on smolagents. Its argument is the class: ToolCallingAgent or CodeAgent."""

import sys

import smolagents
from toolbox import TASK, TOOLS

tools = list(map(smolagents.tool, TOOLS))
agent = getattr(smolagents, sys.argv[1])(
    tools, smolagents.OpenAIModel("gpt-5.5"), verbosity_level=smolagents.LogLevel.OFF
)
print(f"answer: {agent.run(TASK)}")
