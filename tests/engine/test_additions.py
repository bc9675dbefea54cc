"""What runbrake adds to a request never breaks an agent that worked without it."""

import pytest
from aiohttp import web

from runbrake.relay.upstream import lessons
from tests.support.provider import Turn, asks, call

CAPS = ("max_completion_tokens", "max_tokens")


def rejecting(*fields, says="Bad request.", status=400, reply=lambda asked: Turn("Done.")):
    def script(asked):
        if asked.body.keys() & fields:
            return web.json_response({"error": {"message": says}}, status=status)
        return reply(asked)

    return script


def added(provider):
    return [[key for key in ("stream_options", *CAPS) if key in asked.body] for asked in provider.asked]


@pytest.mark.parametrize(
    ("mode", "status", "says"), [("enforce", 400, 'unknown field "stream_options"'), ("shadow", 422, "No.")]
)
async def test_a_stream_goes_without_stream_options_as_one_estimated_step(start, provider, logged, mode, status, says):
    proxy = await start(f"{{mode: {mode}, limits: {{cost: 10}}}}")
    provider.script = rejecting("stream_options", says=says, status=status)
    agent = proxy.agent("chat-stream")

    assert [await agent.run(), await agent.run(say="More.")] == ["Done.", "Done."]

    assert added(provider) == [["stream_options"], [], []]
    run = await proxy.settled()
    assert [event["estimated"] for event in run["events"] if event["type"] == "step_settled"] == [True, True]
    assert (run["steps"], float(run["cost"]) > 0) == (2, True)
    assert [line["addition"] for line in logged("addition_rejected")] == ["stream_options"]


async def test_only_the_addition_at_fault_is_changed_and_the_lesson_expires(start, provider, clock):
    proxy = await start("limits: {output_tokens: 500}")
    provider.script = rejecting("max_completion_tokens", says="Unknown field max_completion_tokens.")

    for seconds in (0, lessons.SECONDS + 1, 0):
        assert (await proxy.ask("chat-stream")).status == 200
        clock.advance(seconds)

    first, second = ["stream_options", "max_completion_tokens"], ["stream_options", "max_tokens"]
    assert added(provider) == [first, second, second, first, second]
    assert {asked.cap for asked in provider.asked} == {500}


@pytest.mark.parametrize(
    ("field", "at_last"),
    [("max_completion_tokens", ["stream_options", "max_tokens"]), ("stream_options", ["max_tokens"])],
)
async def test_an_error_that_names_nothing_costs_the_usage_only_where_that_is_at_fault(start, provider, field, at_last):
    proxy = await start("limits: {output_tokens: 500}")
    provider.script = rejecting(field)

    assert [(await proxy.ask("chat-stream")).status for _ in range(3)] == [200] * 3
    assert added(provider)[-2:] == [at_last, at_last]


async def test_the_cap_gets_its_name_back_if_the_other_is_rejected(start, provider):
    proxy = await start("limits: {output_tokens: 500}")
    provider.script = rejecting("max_tokens", says="Unsupported: max_tokens", reply=rejecting("stream_options"))

    assert (await proxy.ask("chat-stream")).status == 200
    assert added(provider)[-1] == ["max_completion_tokens"]


async def test_the_agents_own_mistake_is_sent_only_twice(start, provider):
    proxy = await start("limits: {output_tokens: 500}")
    provider.script = rejecting("odd")

    assert ((await proxy.ask("chat-stream", odd=1)).status, len(provider.asked)) == (400, 2)


async def test_two_additions_may_be_rejected_at_once(start, provider):
    proxy = await start("limits: {output_tokens: 500}")
    provider.script = rejecting("stream_options", "max_completion_tokens")

    assert (await proxy.ask("chat-stream")).status == 200
    assert (added(provider)[-1], (await proxy.settled())["steps"]) == (["max_tokens"], 1)


@pytest.mark.parametrize("style", ["chat", "responses"])
async def test_a_server_that_takes_no_cap_is_a_clear_error_and_is_never_asked_without_one(start, provider, style):
    proxy = await start("limits: {output_tokens: 500}")
    provider.script = rejecting(*CAPS, "max_output_tokens", says="Unsupported parameter: max_tokens")

    reply = await proxy.ask(style)

    assert (reply.status, b"unenforceable" in reply.data, provider.bill) == (400, True, 0)


async def test_the_agents_own_mistake_is_passed_on_and_teaches_nothing(start, provider, logged):
    proxy = await start()
    provider.script = rejecting("odd", says="No odd fields.")

    replies = [await proxy.ask("chat-stream", **fields) for fields in ({"odd": 1}, {}, {"odd": 1})]

    assert [(reply.status, b"No odd" in reply.data) for reply in replies] == [(400, True), (200, False), (400, True)]
    # Once the upstream has taken the addition, it is no suspect unless an error names it.
    assert added(provider) == [["stream_options"], [], ["stream_options"], ["stream_options"]]
    assert logged("addition_rejected") == []


async def test_an_error_about_the_other_cap_does_not_hide_the_agents_own(start, provider):
    proxy = await start("limits: {output_tokens: 500}")
    provider.script = rejecting("max_tokens", says="Unsupported: max_tokens", reply=rejecting("odd", says="Odd."))

    assert b"Odd." in (await proxy.ask(odd=1)).data


async def test_a_wrap_up_goes_without_tool_choice(start, provider):
    proxy = await start("{limits: {steps: 1}, on_limit: wrap_up}")
    provider.script = rejecting("tool_choice", reply=lambda asked: asks(call("read"), text=f"Turn {asked.turns}."))
    agent = proxy.agent("chat")

    assert await agent.run() == "Turn 1."
    assert (len(agent.ran), (await proxy.settled())["steps"]) == (1, 2)


async def test_a_server_with_no_token_counter_is_asked_for_a_count_once(start, aiohttp_server, provider):
    paths = []

    @web.middleware
    async def no_counter(request, handler):
        paths.append(request.path)
        return web.Response(status=404) if "count" in request.path else await handler(request)

    application = provider.application()
    application.middlewares.append(no_counter)
    url = str((await aiohttp_server(application)).make_url("/"))
    proxy = await start("limits: {tokens: 9000}", upstreams={"anthropic": {"kind": "anthropic", "url": url}})

    statuses = [(await proxy.ask("anthropic", name, prompt="word " * 2000)).status for name in ("a", "b")]

    assert (statuses, paths) == ([200, 200], ["/v1/messages/count_tokens", "/v1/messages", "/v1/messages"])
