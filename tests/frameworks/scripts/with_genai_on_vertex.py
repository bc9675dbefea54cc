"""google-genai as ADK makes it: Vertex, the project and the location are named only by its environment."""

from google import genai
from google.oauth2.credentials import Credentials
from toolbox import TASK, TOOLS

client = genai.Client(credentials=Credentials("stand-in"))
reply = client.models.generate_content(model="test-model", contents=TASK, config={"tools": TOOLS})
print(f"answer: {reply.text}")
