"""Bytes that no SDK sends on purpose, and connections that end at the worst moment."""

import asyncio
import json
import re
import select
import socket
import threading
from urllib.parse import urlsplit

import pytest

from runbrake.relay.upstream import client
from tests.support.proxy import PATHS, eventually, request_body

REPLY = {"choices": [{"message": {"content": "Done."}}], "usage": {"prompt_tokens": 10, "completion_tokens": 1}}
ROUTES = {"model": PATHS["chat"], "tool": "/partner/v1/quote"}


class Server:
    """It runs in a thread, so that it can close a connection while the proxy's loop is not looking."""

    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.heads = []
        self.header = b"X-Note: plain"
        self.on_second_request = "answer"
        self.connection = None

    def serve(self):
        while True:
            try:
                self.connection, _ = self.listener.accept()
            except OSError:
                return
            threading.Thread(target=self.converse, args=[self.connection], daemon=True).start()

    def converse(self, connection):
        with connection:
            self.read(connection)
            self.answer(connection)
            if self.on_second_request == "close first":
                self.may_close.wait(20)
                connection.close()
                self.has_closed.set()
                return
            if self.on_second_request == "close unread":
                select.select([connection], [], [], 20)
                return
            while self.read(connection) and self.on_second_request == "answer":
                self.answer(connection)

    def read(self, connection):
        data = b""
        while chunk := connection.recv(2**16):
            data += chunk
            head, ended, body = data.partition(b"\r\n\r\n")
            if ended and len(body) >= int(re.search(rb"(?i)content-length: (\d+)", head)[1]):
                self.heads.append(head)
                return True
        return False

    def answer(self, connection):
        body = json.dumps(REPLY).encode()
        head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n%s\r\nContent-Length: %d\r\n\r\n"
        connection.sendall(head % (self.header, len(body)) + body)


@pytest.fixture
def server(start):
    server = Server()
    server.may_close, server.has_closed = threading.Event(), threading.Event()
    threading.Thread(target=server.serve, daemon=True).start()
    for name in ("openai", "partner"):
        start.upstreams[name]["url"] = f"http://127.0.0.1:{server.listener.getsockname()[1]}"
    yield server
    server.may_close.set()
    server.listener.shutdown(socket.SHUT_RDWR)
    server.listener.close()


def write_too_late(server, monkeypatch):
    """Have the server close its connection just before the next request is written to it."""
    write = client._Body.write

    async def write_just_too_late(body, writer):
        server.may_close.set()
        server.has_closed.wait(20)
        await write(body, writer)

    monkeypatch.setattr(client._Body, "write", write_just_too_late)


async def send(proxy, header=b"X-Note: plain", route="model", trajectory=b"run-1"):
    """Return the status, and all of the response."""
    address, body = urlsplit(proxy.url), json.dumps(request_body("chat")).encode()
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    head = (
        b"POST %s HTTP/1.1\r\nHost: a\r\nConnection: close\r\nX-Trajectory-Id: %s\r\n%s\r\nContent-Length: %d\r\n\r\n"
    )
    writer.write(head % (ROUTES[route].encode(), trajectory, header, len(body)) + body)
    response = await reader.read()
    writer.close()
    return int(response.split()[1]), response


@pytest.mark.parametrize("route", ROUTES)
async def test_a_header_crosses_as_the_bytes_that_came(start, server, route):
    proxy = await start()

    for value in (b"caf\xe9", b"caf\xc3\xa9", b"a\tb"):
        server.header = b"X-Note: " + value
        status, response = await send(proxy, b"Authorization: Bearer sk-fake-" + value, route)

        assert status == 200
        assert b"sk-fake-%s\r\n" % value in server.heads[-1]
        assert b"X-Note: %s\r\n" % value in response


@pytest.mark.parametrize("route", ROUTES)
async def test_a_control_byte_in_a_header_does_not_lose_a_reply(start, server, route):
    server.header = b"X-Note: a\x01b\x7fc"

    status, response = await send(await start(), route=route)

    assert status == 200
    assert b"X-Note: a b c\r\n" in response
    assert b"Done." in response


@pytest.mark.slow
async def test_a_control_byte_in_a_request_is_refused_and_its_header_is_not_logged(start, server):
    proxy = await start.process()

    status, _ = await send(proxy, b"Authorization: Bearer sk-fake-a\x01b")

    assert (status, server.heads) == (400, [])
    assert await eventually(lambda: any("BadHttpMessage" in line for line in proxy.lines))
    assert not any("sk-fake" in line for line in proxy.lines)


async def test_a_policy_matches_a_header_in_either_encoding(start, server):
    proxy = await start(policies=[{"name": "own", "match": {"headers": {"X-Team": "café"}}}, {"name": "rest"}])

    for encoding in ("latin-1", "utf-8"):
        await send(proxy, "X-Team: café".encode(encoding), trajectory=encoding.encode())
        assert (await proxy.trajectory(encoding))["policy"] == "own"


async def test_a_model_call_whose_second_try_finds_no_server_costs_nothing(start, server, monkeypatch):
    proxy = await start()
    server.on_second_request = "close first"
    await send(proxy, trajectory=b"first")
    write_too_late(server, monkeypatch)
    server.listener.shutdown(socket.SHUT_RD)
    server.listener.close()
    server.listener = socket.create_server(("127.0.0.1", 0))

    assert (await send(proxy, trajectory=b"second"))[0] == 502
    assert (await proxy.settled("second"))["cost"] == "0"


async def test_an_id_in_latin_1_is_refused_with_its_reason(start, server):
    status, response = await send(await start(), trajectory=b"caf\xe9")

    assert (status, server.heads) == (400, [])
    assert b"printable ASCII" in response


async def test_a_model_call_whose_kept_connection_is_reset_at_once_is_neither_charged_nor_sent_again(start, server):
    proxy = await start()
    server.on_second_request = "close unread"

    statuses = [(await send(proxy, trajectory=name))[0] for name in (b"first", b"second")]

    assert (statuses, len(server.heads)) == ([200, 502], 1)
    assert (await proxy.settled("second"))["cost"] == "0"


@pytest.mark.parametrize("route", ROUTES)
async def test_a_request_that_crosses_the_end_of_its_connection_is_sent_again(start, server, monkeypatch, route):
    proxy = await start()
    server.on_second_request = "close first"
    await send(proxy, route=route)
    write_too_late(server, monkeypatch)

    assert ((await send(proxy, route=route))[0], len(server.heads)) == (200, 2)


@pytest.mark.parametrize("route", ROUTES)
async def test_a_request_that_was_read_is_never_sent_twice(start, server, route):
    proxy = await start()
    server.on_second_request = "close after reading"

    statuses = [(await send(proxy, route=route))[0] for _ in range(2)]

    assert (statuses, len(server.heads)) == ([200, 502], 2)
