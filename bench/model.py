"""A model that costs next to nothing: `python -m bench.model PORT`. It streams words, or calls a tool."""

import asyncio
import json
import secrets
import sys

import uvloop
from aiohttp import web

CHUNKS = 500
HEAD = {"id": "r", "created": 1, "model": "bench-model"}


def call(name):
    arguments = json.dumps({"path": f"src/{secrets.token_hex(3)}.py"})
    return {
        "id": f"call_{secrets.token_hex(12)}",
        "type": "function",
        "function": {"name": name, "arguments": arguments},
    }


def chunk(choices, **fields):
    return f"data: {json.dumps(HEAD | {'object': 'chat.completion.chunk', 'choices': choices, **fields})}\n\n".encode()


# They differ, because LiteLLM ends a stream that repeats one chunk.
WORDS = [chunk([{"index": 0, "delta": {"content": f"word{n} "}, "finish_reason": None}]) for n in range(CHUNKS)]


async def handle(request):
    body = await request.content.read()
    usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 20, "total_tokens": len(body) // 4 + 20}
    if b'"include_usage"' in body:
        return await stream(request, usage)
    calls = [call("banned"), call("read")] if b'"want-banned"' in body else [call("read")]
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": None, "tool_calls": calls},
        "finish_reason": "tool_calls",
    }
    return web.json_response(HEAD | {"object": "chat.completion", "choices": [choice], "usage": usage})


async def stream(request, usage):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(chunk([{"index": 0, "delta": {"role": "assistant", "content": ""}, "finish_reason": None}]))
    for word in WORDS:
        await response.write(word)
        await asyncio.sleep(0.001)
    await response.write(
        chunk([{"index": 0, "delta": {}, "finish_reason": "stop"}]) + chunk([], usage=usage) + b"data: [DONE]\n\n"
    )
    return response


async def main(port):
    runner = web.ServerRunner(web.Server(handle, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1])))
