"""Feeds bytes to each parser that runbrake has of its own. All that a parser may raise is a Fault."""

import json
import struct
from binascii import crc32
from contextlib import suppress

from runbrake.config import tree
from runbrake.core.events import CallGranted, CallRefused, Cleaning
from runbrake.core.faults import Fault
from runbrake.core.loops import sketches
from runbrake.core.types import Call
from runbrake.engine import inputs as on
from runbrake.engine.commands import CountTokens
from runbrake.formats.anthropic.format import ANTHROPIC
from runbrake.formats.bedrock.format import CONVERSE
from runbrake.formats.chat.format import CHAT
from runbrake.formats.documents import dumps
from runbrake.formats.framing import encodings, eventstream
from runbrake.formats.gemini.format import GEMINI
from runbrake.formats.mcp import messages as mcp
from runbrake.formats.responses.format import RESPONSES
from runbrake.history import cleaning, critic_prompt, lineage
from tests.support import bedrock_shapes
from tests.support.engine import Trajectory

FORMATS = {"chat": CHAT, "anthropic": ANTHROPIC, "responses": RESPONSES, "gemini": GEMINI, "bedrock": CONVERSE}
RUN = Trajectory(
    """
    announce: true
    unknown_tool: refuse
    limits: {tokens: 100000000}
    tools: {banned: {calls: 0}, "*": {max_result_bytes: 200, keep: a, cut_stack_traces: true}}
    loops: {no_progress: strict}
    text_actions: react
    """,
    trajectories={"transcripts": True},
)
STREAMING_RUN = Trajectory("tools: {banned: {calls: 0}}")
ASKED = {"model": "m", "messages": [{"role": "user"}], "input": "", "contents": [{}]}


def started(run, wire, data):
    run.forget()
    transcript = run.ask(wire, data)
    if isinstance(transcript.tell(on.RequestRead()), CountTokens):
        transcript.tell(on.TokensCounted(b""))
    return transcript


def request(wire, data):
    started(RUN, wire, data)
    asked = RUN.request(wire, data)
    critic_prompt.question(None, asked.for_a_critic(RUN.state, RUN.config.policies[0], ()), "")
    lineage.Lineage(asked.conversation, "").continues()
    RUN.decide(lambda transaction: asked.transcribe(transaction, (), None))
    asked.body.changed(wire.capped(asked.body, 50, "max_tokens") | wire.without_tools(asked.body))


def whole(wire, data):
    """A reply whose calls are all refused is given twice, so that it is also read as an earlier round."""
    transcript = started(RUN, wire, dumps(ASKED))
    for _ in range(2):
        if transcript.phase == "SENDING":
            transcript.tell(on.RequestSent(), on.ResponseStarted(200), on.BodyReceived(data))


def stream(wire, chunks, run=STREAMING_RUN):
    """What the agent gets, and which calls were refused. A stream that ends in a fault gives only that."""
    transcript = started(run, wire, dumps(ASKED | {"stream": True}))
    transcript.tell(on.RequestSent(), on.ResponseStarted(200, is_event_stream=True))
    for piece in (*map(on.ChunkReceived, chunks), on.StreamEnded()):
        if transcript.phase == "READING_REPLY":
            transcript.tell(piece)
    if transcript.phase == "FINISHING" and isinstance(transcript.ending, Fault):
        return str(transcript.ending), []
    judged = run.logged(CallGranted | CallRefused)
    return transcript.written, [at for at, event in enumerate(judged) if isinstance(event, CallRefused)]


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


def framed(lines):
    """Make a frame of each line, which is an event's type and its payload. No changed frame would pass its checksum."""
    events = [line.partition(b" ") for line in lines.splitlines()]
    return b"".join(bedrock_shapes.raw_event(name[:99].decode("ascii", "ignore"), data) for name, _, data in events)


def of_headers(data):
    lengths = struct.pack("!II", 16 + len(data), len(data))
    frame = lengths + struct.pack("!I", crc32(lengths)) + data
    eventstream.Parser().feed(frame + struct.pack("!I", crc32(frame)) + data)


def in_two(wire, data):
    if wire is CONVERSE:
        data = framed(data)
    assert stream(wire, [data]) == stream(wire, [data[: len(data) // 3], data[len(data) // 3 :]])
    stream(wire, [data], RUN)


TARGETS = [
    *(lambda data, w=wire, read=read: read(w, data) for wire in FORMATS.values() for read in (request, whole, in_two)),
    of_mcp,
    of_text,
    lambda data: tree.parse(data, "f", []),
    lambda data: encodings.inflate(data[1:], ("gzip", "deflate", "br", "zstd")[sum(data[:1]) % 4], 2**16),
    of_headers,
]


def feed(data):
    """The first byte chooses the parser."""
    with suppress(Fault):
        TARGETS[sum(data[:1]) % len(TARGETS)](data[1:])
