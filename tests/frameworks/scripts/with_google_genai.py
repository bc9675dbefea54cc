"""google-genai's automatic function calling. Its argument is generate, or chat for a streamed chat."""

import sys

from google import genai
from toolbox import TASK, TOOLS

client = genai.Client()
settings = {"model": "gemini-3-flash-preview", "config": {"system_instruction": "Be brief.", "tools": TOOLS}}
if sys.argv[1] == "chat":
    answer = "".join(chunk.text or "" for chunk in client.chats.create(**settings).send_message_stream(TASK))
else:
    answer = client.models.generate_content(contents=TASK, **settings).text
print(f"answer: {answer}")
