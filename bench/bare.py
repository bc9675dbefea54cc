"""The least that an aiohttp proxy can do: `python -m bench.bare PORT UPSTREAM`."""

import sys

from aiohttp import ClientSession, web

ONE_HOP = ("host", "content-length", "transfer-encoding", "connection")


def crossing(headers):
    return {name: value for name, value in headers.items() if name.lower() not in ONE_HOP}


def application(upstream):
    session = None

    async def handle(request):
        nonlocal session
        session = session or ClientSession(auto_decompress=False)
        options = {"data": await request.read(), "headers": crossing(request.headers)}
        async with session.request(request.method, upstream + request.raw_path, **options) as reply:
            if reply.content_length is not None:
                return web.Response(status=reply.status, headers=crossing(reply.headers), body=await reply.read())
            response = web.StreamResponse(status=reply.status, headers=crossing(reply.headers))
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
            return response

    app = web.Application(client_max_size=2**26)
    app.router.add_route("*", "/{rest:.*}", handle)
    return app


if __name__ == "__main__":
    web.run_app(application(sys.argv[2]), host="127.0.0.1", port=int(sys.argv[1]), access_log=None, print=None)
