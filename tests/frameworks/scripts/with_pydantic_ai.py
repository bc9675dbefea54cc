"""An agent on Pydantic AI. Its argument is the model."""

import sys

from pydantic_ai import Agent
from toolbox import TASK, TOOLS

agent = Agent(sys.argv[1], instructions="Be brief.", tools=TOOLS)
print(f"answer: {agent.run_sync(TASK).output}")
