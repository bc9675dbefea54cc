"""mini-swe-agent with its default prompts. It runs the model's commands in the working directory."""

import yaml
from minisweagent import package_dir
from minisweagent.agents.default import DefaultAgent
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models.litellm_model import LitellmModel
from toolbox import TASK

config = yaml.safe_load((package_dir / "config/mini.yaml").read_text())["agent"]
# Its own count of the cost fails with the pinned LiteLLM, whatever the provider.
model = LitellmModel(model_name="openai/gpt-5", cost_tracking="ignore_errors")
agent = DefaultAgent(model, LocalEnvironment(), **config)
print(f"answer: {agent.run(TASK)['submission']}")
