"""Agents whose actions are text, and whose observations are user messages."""

import re

import pytest

from runbrake.config.policy import Policy
from runbrake.history.text_actions import Actions
from tests.support.agent import ERRORS
from tests.support.provider import Turn

PROMPT = "Answer with lines such as\nAction: the tool\nAction Input: its input\n\nQuestion: who won?\nThought:"


def acting(query):
    return Turn(f"I should look.\nAction: search_web\nAction Input: {query}")


def all_said(asked):
    return "\n".join(asked.said)


class ReAct:
    """With `pad`, its whole run is one message that grows."""

    def __init__(self, agent, pad):
        self.agent, self.pad, self.text, self.searched = agent, pad, PROMPT, []

    async def run(self):
        while True:
            if self.pad:
                self.agent.messages.clear()
                self.agent.say(self.text)
            reply, _ = await self.agent.step()
            if not (found := re.search(r"Action Input: (.*)", reply)):
                return reply
            self.searched.append(found[1])
            observation = f"Observation: pages about {found[1]}"
            self.text += f" {reply}\n{observation}\nThought:"
            self.agent.say(observation)


@pytest.fixture(params=[False, True], ids=["turns", "scratchpad"])
def react(request, style):
    # A scratchpad has no earlier reply to chain on.
    chosen = style.replace("-chained", "") if request.param else style
    return lambda proxy: ReAct(proxy.agent(chosen, None, prompt=PROMPT), request.param)


async def test_a_budget_holds_and_the_model_reads_the_observation_ever_after(start, provider, react, logged):
    proxy = await start("{text_actions: react, announce: true, tools: {search_web: {calls: 2}}}")
    reading = Turn("Then I read.\nAction: read\nAction Input: page")
    provider.play(*map(acting, "abc"), reading, Turn("I know.\nFinal Answer: nobody"))
    agent = react(proxy)

    assert await agent.run() == "I know.\nFinal Answer: nobody"

    assert agent.searched == ["a", "b", "page"]
    said = all_said(provider.asked[-1])
    assert (said.count("[runbrake] budget_exceeded: search_web"), said.count("[runbrake] budgets")) == (1, 1)
    assert said.index("pages about b") < said.index("budget_exceeded") < said.index("pages about page")
    [ending] = logged("trajectory_ended")
    assert (ending["outcome"], ending["steps"]) == ("completed", 5)


async def test_a_loop_climbs_the_ladder(start, provider, react):
    proxy = await start("{text_actions: react, loops: {identical: {notice_at: 2, refuse_at: 3, stop_at: 4}}}")
    provider.play(acting("same"))
    agent = react(proxy)

    with pytest.raises(ERRORS, match="repeated_call"):
        await agent.run()

    assert len(agent.searched) == 2
    assert "search_web was run, but" in all_said(provider.asked[2])
    assert re.search("was not run.*pages about same", provider.asked[3].said[-1], re.DOTALL)


@pytest.mark.parametrize("style", ["chat", "anthropic-stream"])
async def test_without_text_actions_the_step_cap_still_holds(start, provider, react):
    provider.script = lambda asked: acting("x" * 300 * len(provider.asked))

    with pytest.raises(ERRORS, match="step_limit"):
        await react(await start("limits: {steps: 8}")).run()

    assert len(provider.asked) == 8


async def test_several_actions_in_one_reply_run_together_or_not_at_all(start, provider):
    pattern = r"(?P<tool>\w+)\((?P<args>[^)]*)\)"
    proxy = await start(
        policies=[{"name": "code", "text_actions": {"pattern": pattern}, "tools": {"search": {"calls": 1}}}]
    )
    provider.play(Turn("read(1); search(1); search(2)"), Turn("final_answer(42)"))

    assert await proxy.agent("chat").run() == "final_answer(42)"

    run = await proxy.trajectory()
    assert (run["outcome"], run["tools"]) == ("completed", {"search": {"calls": 0, "refused": 1, "cost": "0"}})


@pytest.mark.parametrize(
    ("preset", "text", "calls"),
    [
        (
            "react",
            'Thought: hm\nAction: search\nAction Input: {"b": 1,\n "a": 2}\nObservation: made up',
            [("search", '{"a":2,"b":1}')],
        ),
        ("react", "Thought 2: hm\r\nAction 2: Search[cats]\r\n", [("Search", "[cats]")]),
        ("react", "Action: `Python REPL`\n\nAction Input: print(1)", [("Python REPL", "print(1)")]),
        ("react", "I should look. Action: search Action Input: cats", [("search", "cats")]),
        ("react", "Action:\nsearch\nAction Input: cats", [("search", "cats")]),
        ("react", "Final Answer: The disk is full.\nAction: delete[old logs]", []),
        ("react", "Action 3: Finish[yes]", []),
        ("json", '{"thought": "hm", "action": "search", "action_input": "c"} Let me wait.', [("search", '"c"')]),
        (
            "json",
            '<tool_call>{"name":"a","arguments":{"name":"b","args":1}}</tool_call>',
            [("a", '{"args":1,"name":"b"}')],
        ),
        ("json", 'The winner is {"name": "Ann"}, not {"name', []),
        ("react", "The word Action: here is prose.\nFinal Answer: yes", []),
        (
            "json",
            'Action:\n```json\n{\n "action": "search",\n "action_input": {"q": {"x": 1}}\n}\n```',
            [("search", '{"q":{"x":1}}')],
        ),
        ("json", '{"name": "search", "arguments": "cats"}', [("search", '"cats"')]),
        ("json", '{"action": "Final Answer", "action_input": "yes"}', []),
    ],
)
def test_the_presets(preset, text, calls):
    actions = Actions(Policy(name="p", text_actions=preset).text_actions)

    assert [(each.name, each.arguments) for each in actions.calls(text)] == calls


async def test_under_scope_turn_a_run_of_parse_errors_is_no_run_of_answers(start, provider):
    agent = (await start("{scope: turn, text_actions: react, limits: {steps: 3}}")).agent("chat")
    provider.play(Turn("Thought: hmm"))

    with pytest.raises(ERRORS, match="step_limit"):
        for _ in range(4):
            await agent.run(say="Observation: Invalid Format: Missing 'Action:'")
