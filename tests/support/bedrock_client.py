"""boto3 for an agent on the event loop.

boto3 blocks, so each call runs in a thread. It builds, signs, retries and parses as ever, but its bytes travel by the
agent's httpx client. So a test sees the responses as in any other style, and cancelling a call closes its connection.
"""

import asyncio
import json
import os
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import cache

import boto3
import httpx2
from botocore import exceptions
from botocore.awsrequest import AWSResponse
from botocore.config import Config

from tests.support import bedrock_shapes

URL = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
TOOLS = {"tools": [{"toolSpec": {"name": "search_web", "inputSchema": {"json": {"type": "object"}}}}]}
_this_thread = threading.local()


def environment(url, key):
    keys = {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": "fake-secret-key"}
    no_files = {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
    return {URL: url, "AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"} | keys | no_files


@cache
def _session():
    """A new one would read the API's model again."""
    return boto3.Session()


def plain_client(**config):
    """Return boto3's own client. The keys are given to it, so that it looks for none."""
    assert os.environ[URL].startswith("http://127.0.0.1:")
    keys = {name.lower(): os.environ[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    return _session().client("bedrock-runtime", config=Config(**config), **keys)


class Client:
    def __init__(self, transport):
        self._transport = transport
        self._boto3 = plain_client()
        self._boto3.meta.events.register("before-send", lambda request, **_: _this_thread.call.send(request))

    async def call(self, operation, **request):
        """Return the reply, with any stream read into a list. An error gets its body as `document`."""
        call = _Call(self._transport)
        thread = ThreadPoolExecutor(1)
        try:
            return await call.loop.run_in_executor(thread, call.run, getattr(self._boto3, operation), request)
        except exceptions.ClientError as error:
            in_stream = isinstance(error, exceptions.EventStreamError)
            error.document = json.loads(bedrock_shapes.frames_in(call.data)[-1][1] if in_stream else call.data)
            raise
        finally:
            thread.shutdown(wait=False)
            await call.close()


class _Call:
    """One call with all its tries. It also stands for the body of the latest response."""

    def __init__(self, transport):
        self.loop = asyncio.get_running_loop()
        self.data = b""
        self._transport = transport
        self._response = self._waiting = None
        self._is_closed = False
        self._lock = threading.Lock()

    def run(self, operation, request):
        _this_thread.call = self
        reply = operation(**request)
        return reply | {"stream": list(reply["stream"])} if "stream" in reply else reply

    def send(self, request):
        own = self._transport.build_request(
            request.method, request.url, headers={**request.headers}, content=request.body
        )
        self._response = self._wait_for(lambda: self._transport.send(own, stream=True))
        self.data = b""
        if self._response.headers.get("Content-Type") != bedrock_shapes.STREAM_TYPE:
            self._wait_for(self._response.aread)
        return AWSResponse(request.url, self._response.status_code, dict(self._response.headers), self)

    def stream(self):
        chunks = self._response.aiter_bytes()

        async def read():
            return await anext(chunks, b"")

        while chunk := self._wait_for(read):
            self.data += chunk
            yield chunk

    def _wait_for(self, action):
        with self._lock:
            if self._is_closed:
                raise CancelledError
            self._waiting = asyncio.run_coroutine_threadsafe(action(), self.loop)
        try:
            return self._waiting.result()
        except httpx2.TransportError as error:
            raise exceptions.HTTPClientError(error=error) from error

    async def close(self):
        with self._lock:
            self._is_closed = True
            if self._waiting:
                self._waiting.cancel()
        if self._response:
            await self._response.aclose()


def assemble(events):
    """Put a stream together as a whole reply, and insist on the order that Bedrock keeps."""
    [(first, _), *middle, (stop, ending), (last, metadata)] = [next(iter(event.items())) for event in events]
    assert (first, stop, last) == ("messageStart", "messageStop", "metadata")
    content, pieces = [], []
    for name, event in middle:
        assert event["contentBlockIndex"] == len(content)
        if name == "contentBlockStop":
            content.append(_block(pieces))
            pieces = []
        else:
            pieces.append(event["start" if name == "contentBlockStart" else "delta"])
    assert not pieces
    return {"output": {"message": {"role": "assistant", "content": content}}} | ending | metadata


def _block(pieces):
    [kind] = {key for piece in pieces for key in piece}
    first, *later = values = [piece[kind] for piece in pieces]
    if kind == "text":
        return {kind: "".join(values)}
    if kind == "toolUse":
        return {kind: first | {"input": json.loads("".join(each["input"] for each in later) or "{}")}}
    if kind == "toolResult":
        return {kind: first | {"content": [part for each in later for part in each]}}
    thought = {key: "".join(each.get(key, "") for each in values) for key in ("text", "signature")}
    return {kind: {"reasoningText": thought}}
