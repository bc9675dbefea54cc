"""A crew. Its argument is tasks, for two tasks in a row, or manager, for one task that a manager delegates."""

import sys

from crewai import Agent, Crew, Process, Task
from crewai.tools import tool
from toolbox import LEAD, RESEARCHER, TASK, TOOLS, WRITER

tools = list(map(tool, TOOLS))
researcher = Agent(role="researcher", goal="Find the facts.", backstory=RESEARCHER, llm="gpt-5.5", tools=tools)
if sys.argv[1] == "tasks":
    writer = Agent(role="writer", goal="Write a note.", backstory=WRITER, llm="gpt-5.5", tools=tools)
    research = Task(description=TASK, expected_output="The facts.", agent=researcher)
    write = Task(description="Write a note for a visitor.", expected_output="One paragraph.", agent=writer)
    crew = Crew(agents=[researcher, writer], tasks=[research, write])
else:
    lead = Agent(role="lead", goal="Get an answer.", backstory=LEAD, llm="gpt-5.5", allow_delegation=True)
    task = Task(description=TASK, expected_output="One paragraph.")
    crew = Crew(agents=[researcher], tasks=[task], manager_agent=lead, process=Process.hierarchical)
print(f"answer: {crew.kickoff().raw}")
