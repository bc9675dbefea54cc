"""An Agno team, whose leader delegates to a member."""

from agno.agent import Agent
from agno.models.openai import OpenAIChat
from agno.team import Team
from toolbox import LEAD, RESEARCHER, TASK, TOOLS

researcher = Agent(name="researcher", model=OpenAIChat("gpt-5.5"), instructions=RESEARCHER, tools=TOOLS)
team = Team(members=[researcher], model=OpenAIChat("gpt-5.5"), instructions=LEAD)
print(f"answer: {team.run(TASK).content}")
