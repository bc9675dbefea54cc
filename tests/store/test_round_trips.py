"""What a reply asks of Redis does not depend on how many calls it has."""

import uuid

from runbrake.store.redis import book_scripts, quota_scripts
from runbrake.store.redis.connection import Connection
from tests.support.provider import asks, call

BUDGETS = {
    "plain": {"cost": 100, "per": "month"},
    "sliding": {"cost": 100, "per": "1h"},
    "calls": {"calls": 1000, "tool": "search", "per": "day"},
}
OF_THE_BUDGETS = {
    book_scripts.LEVELS,
    book_scripts.POST,
    book_scripts.RELEASE,
    quota_scripts.QUOTA_LEVELS,
    quota_scripts.QUOTA_POST,
    quota_scripts.RESERVE,
}


async def test_a_wide_reply_takes_as_many_commands_as_a_narrow_one(start, redis_url, provider, monkeypatch):
    sent = []
    script = Connection.script

    def noting(self, text, *arguments):
        if text in OF_THE_BUDGETS:
            sent.append(text)
        return script(self, text, *arguments)

    monkeypatch.setattr(Connection, "script", noting)
    flags = {"store": redis_url("standalone"), "tenant": uuid.uuid4().hex}
    proxy = await start("tools: {search: {price: 0.01}}", flags, budgets=BUDGETS)

    async def commands(width):
        sent.clear()
        provider.play(asks(*(call("search", page=page) for page in range(width))))
        assert (await proxy.ask(trajectory=f"run-{width}", max_tokens=100_000)).status == 200
        return sent.count(quota_scripts.RESERVE), len(sent)

    # For the step and then for its calls, both kinds of counter are read, all holds are taken, and both are posted to.
    assert [await commands(width) for width in (1, 300)] == [(2, 10)] * 2
