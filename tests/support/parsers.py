"""Feeds bytes to each parser that runbrake has of its own. All that a parser may raise is a Fault."""

import json
from contextlib import suppress

from runbrake.config import tree
from runbrake.config.policy import Policy
from runbrake.core.events import Cleaning
from runbrake.core.faults import Fault
from runbrake.core.loops import sketches
from runbrake.core.rules.case import Source
from runbrake.core.state import State
from runbrake.core.transaction import Transaction
from runbrake.core.types import Call
from runbrake.engine.dialogue import Dialogue
from runbrake.formats.anthropic.format import ANTHROPIC
from runbrake.formats.body import Body
from runbrake.formats.chat.format import CHAT
from runbrake.formats.documents import dumps, loads_object
from runbrake.formats.framing import encodings, sse
from runbrake.formats.gemini.format import GEMINI
from runbrake.formats.mcp import messages as mcp
from runbrake.formats.responses.format import RESPONSES
from runbrake.formats.splicer import StreamRules
from runbrake.history import cleaning, critic_prompt, lineage
from runbrake.history.conversation import Conversation
from runbrake.store.fold import seal

FORMATS = {"chat": CHAT, "anthropic": ANTHROPIC, "responses": RESPONSES, "gemini": GEMINI}
POLICY = Policy.model_validate(
    {
        "name": "p",
        "announce": True,
        "unknown_tool": "refuse",
        "text_actions": "react",
        "tools": {"banned": {"calls": 0}, "*": {"max_result_bytes": 200, "keep": "a", "cut_stack_traces": True}},
        "loops": {"no_progress": "strict"},
    }
)
ASKED = dumps({"model": "m", "stream": True, "messages": [{"role": "user"}], "input": "", "contents": [{}]})


def dialogue(wire, data):
    source = Source("k", lambda text: "")
    return Dialogue(Conversation(wire, Body(data, "m")), source, str, is_step=True, transcribes=True)


def judge(wire, reply):
    talk, transaction = dialogue(wire, ASKED), Transaction(State(), 0)
    judged = talk.judge(transaction, POLICY, reply, talk.read(POLICY, reply), "k", "all", True, None)
    if hasattr(judged, "round") and judged.round.all_refused:
        talk.withheld.append(judged.round)
        talk.prompt(transaction, POLICY)
    seal(transaction)
    return getattr(getattr(judged, "round", None), "observations", {})


def request(wire, data):
    talk, transaction = dialogue(wire, data), Transaction(State(), 0)
    terms = wire.cost_params(body := talk.conversation.body)
    talk.take_in(transaction, POLICY, "USD")
    talk.transcribe(transaction, None)
    talk.prompt(transaction, POLICY).bound({}, terms)
    critic_prompt.question(None, talk.exhibits(transaction.state, POLICY), "")
    lineage.Lineage(talk.conversation, "").continues()
    body.changed(wire.capped(body, 50, "max_tokens") | wire.without_tools(body) | wire.standing_edits(body))
    seal(transaction)


def whole(wire, data):
    if reply := wire.read_reply(document := loads_object(data) or {}):
        dumps(wire.rebuild_reply(document, judge(wire, reply), [reply]))


def stream(wire, chunks):
    """What the agent gets, and which calls were refused."""
    splicer, parser = wire.splicer(Body(ASKED), StreamRules(lambda name: name == "banned")), sse.Parser()
    events = [event for chunk in chunks for event in parser.feed(chunk)] + parser.finish()
    passed = b"".join(map(splicer.feed, events))
    refused = judge(wire, splicer.reply())
    return passed + splicer.deliver(refused), sorted(refused)


def of_mcp(data):
    for message in mcp.read_messages(data)[0]:
        mcp.read_call(message)
        if mcp.read_answer(message):
            dumps(mcp.with_notice(mcp.cleaned(message, lambda text: cleaning.cleaned(text, Cleaning(200))), "n"))


def of_text(data):
    text = data.decode("utf-8", "surrogateescape")
    cleaning.cleaned(text, Cleaning(200, "a[].b", traces=True))
    sketches.of_result(Call("", "t", text), text, False)
    json.dumps(critic_prompt.read(text))


def in_two(wire, data):
    assert stream(wire, [data]) == stream(wire, [data[: len(data) // 3], data[len(data) // 3 :]])


TARGETS = [
    *(lambda data, w=wire, read=read: read(w, data) for wire in FORMATS.values() for read in (request, whole, in_two)),
    of_mcp,
    of_text,
    lambda data: tree.parse(data, "f", []),
    lambda data: encodings.inflate(data[1:], ("gzip", "deflate", "br", "zstd")[sum(data[:1]) % 4], 2**16),
]


def feed(data):
    """The first byte chooses the parser."""
    with suppress(Fault):
        TARGETS[sum(data[:1]) % len(TARGETS)](data[1:])
