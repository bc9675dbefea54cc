"""What an operator does through the API to more than one trajectory."""

from tests.support.proxy import TOKEN

RESEARCH = {"team": "research"}


async def send(proxy, method, path, body=None, key=None, token=TOKEN):
    """The status and the JSON of the answer. `key` is the `Idempotency-Key`."""
    headers = {"Authorization": f"Bearer {token}"} | ({"Idempotency-Key": key} if key else {})
    async with proxy.http.request(method, f"{proxy.admin_url}/api/{path}", json=body, headers=headers) as reply:
        return reply.status, await reply.json()


async def done(proxy, method, path, body=None, key=None):
    status, answer = await send(proxy, method, path, body, key)
    assert status == 200, answer
    return answer


async def freeze(proxy, labels=RESEARCH, length="1h", key=None, **signed):
    return await done(proxy, "POST", "freezes", {"labels": labels, "for": length, **signed}, key)


async def unfreeze(proxy, made, **signed):
    return await done(proxy, "DELETE", f"freezes/{made['id']}", signed or None)
