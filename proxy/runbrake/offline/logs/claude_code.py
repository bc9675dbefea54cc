"""Claude Code's session logs. Each block of a reply has a line of its own, which repeats the reply's id and usage."""

from dataclasses import dataclass, field
from pathlib import Path

from runbrake.bounded import BoundedMap
from runbrake.core.types import Usage, digest
from runbrake.formats.anthropic.replies import make_reply
from runbrake.formats.content import parts_of
from runbrake.formats.documents import Json, as_object, dumps
from runbrake.offline.logs import fields, messages
from runbrake.offline.logs.calls import LoggedCall, usd
from runbrake.offline.logs.reader import SessionReader

_NO_MODEL_CALL = "<synthetic>"
"""The model of a reply that Claude Code wrote itself, such as an error."""
_COMPACTIONS = ("compact_boundary", "microcompact_boundary")
_UNFINISHED = ("max_tokens", "pause_turn", "tool_use")
_MAX_REMEMBERED = 10_000


def folder_of_sub_agents(session: Path) -> Path:
    return session.parent / session.name.partition(".")[0] / "subagents"


@dataclass
class _Conversation:
    session: str
    agent: str
    next: LoggedCall = field(default_factory=LoggedCall)
    """What is known so far of the call that has no reply yet."""
    open: LoggedCall | None = None
    """The latest reply's call. Tools run while it streams, so more of its blocks may follow their results."""
    reply_id: str = ""
    paid_by: str = ""
    """The session in which the latest reply was written. It is another one if a fork has copied the reply."""
    blocks: list[Json] = field(default_factory=list)
    side_call: LoggedCall = field(default_factory=LoggedCall)


class ClaudeCode(SessionReader):
    def __init__(self) -> None:
        super().__init__()
        self._conversations: dict[tuple[str, str], _Conversation] = {}
        self._session = ""
        self._sub_agent = "sub-agent"
        self._sub_agent_of_line = BoundedMap[str, str](_MAX_REMEMBERED)
        self._shapes = BoundedMap[str, tuple[str, str]](_MAX_REMEMBERED)

    @staticmethod
    def recognises(document: Json) -> bool:
        # What `claude -p` prints has `session_id`. It looks alike, but has neither the prompts nor the final counts.
        if "session_id" in document and "sessionId" not in document:
            return False
        if document.get("type") in ("user", "assistant"):
            return "content" in as_object(document.get("message"))
        return "type" in document and ("leafUuid" in document or {"sessionId", "parentUuid"} <= document.keys())

    def _add_line(self, line: Json) -> None:
        self._session = fields.name(line.get("sessionId")) or self._session
        key = (self._session or fields.name(self._file), self._agent_of(line))
        if key not in self._conversations:
            self._conversations[key] = _Conversation(*key)
        conversation = self._conversations[key]
        at = fields.seconds(line.get("timestamp"))

        match line.get("type"):
            case "assistant":
                self._add_blocks(conversation, line, at)
            case "user":
                conversation.next.news += messages.as_chat([as_object(line.get("message")) | {"role": "user"}])
                conversation.next.at = max(conversation.next.at, at)
                conversation.next.has_new_history |= line.get("isCompactSummary") is True
            case "system":
                conversation.next.has_new_history |= line.get("subtype") in _COMPACTIONS
            case "attachment":
                self._add_side_call(conversation, line, at)
            case "api-request-shape":
                shape = as_object(line.get("shape"))
                digests = (digest(dumps(shape.get("tools"))), digest(dumps(shape.get("system"))))
                self._shapes.put(fields.name(line.get("shapeHash")), digests)
            case "api-request":
                digests = self._shapes.get(fields.name(line.get("shapeHash")), ("", ""))
                conversation.next.tools, conversation.next.instructions = digests

    def _agent_of(self, line: Json) -> str:
        if line.get("agentId"):
            return fields.name(line["agentId"])
        if not line.get("isSidechain"):
            return ""
        # Early releases name no sub-agent. Each has a chain of lines, which starts with its prompt.
        line_id = fields.name(line.get("uuid"))
        is_a_prompt = any(each["role"] == "user" for each in messages.as_chat([as_object(line.get("message"))]))
        known = self._sub_agent_of_line.get(fields.name(line.get("parentUuid")))
        if known:
            self._sub_agent = known
        elif is_a_prompt and line_id:
            self._sub_agent = line_id
        if line_id:
            self._sub_agent_of_line.put(line_id, self._sub_agent)
        return self._sub_agent

    def _add_blocks(self, conversation: _Conversation, line: Json, at: float) -> None:
        message = as_object(line.get("message"))
        if message.get("model") == _NO_MODEL_CALL or line.get("isApiErrorMessage"):
            return
        reply_id = fields.name(message.get("id") or line.get("requestId"))
        call = conversation.open
        is_a_new_reply = reply_id != conversation.reply_id or (not reply_id and conversation.next.news)
        if not call or is_a_new_reply:
            self._close(conversation)
            call = conversation.open = conversation.next
            call.at = call.at or at
            conversation.next = LoggedCall()
            conversation.reply_id = reply_id
            conversation.paid_by = fields.name(line.get("requestSessionId"))

        conversation.blocks += [block for block in parts_of(message) if block not in conversation.blocks]
        call.model = fields.name(message.get("model"))
        call.ended = max(call.ended, at)
        call.may_be_final = message.get("stop_reason") not in _UNFINISHED
        call.usd = usd(line.get("costUSD")) or call.usd
        # A line that was written while the reply streamed has only the output up to then.
        usage = _usage_in(message)
        if usage and (not call.usage or usage.output >= call.usage.output):
            call.usage = usage

    def _add_side_call(self, conversation: _Conversation, line: Json, at: float) -> None:
        """Read a call that Claude Code made for itself. One line has what was sent, and a later one what came."""
        attachment = as_object(line.get("attachment"))
        if attachment.get("type") != "model_call":
            return
        if "sent" in attachment:
            conversation.side_call = LoggedCall(model=fields.name(as_object(attachment["sent"]).get("model")), at=at)
        usage = _usage_in(as_object(attachment.get("came")))
        if usage:
            sent = conversation.side_call
            call = LoggedCall(usage=usage, model=sent.model, at=sent.at or at, ended=at, is_step=False)
            self._keep(conversation, call, fields.name(line.get("uuid")))

    def _close(self, conversation: _Conversation) -> None:
        if conversation.open:
            [conversation.open.reply] = messages.as_chat([{"role": "assistant", "content": conversation.blocks}])
            self._keep(conversation, conversation.open, conversation.reply_id)
        conversation.open = None
        conversation.paid_by = ""
        conversation.blocks = []

    def _keep(self, conversation: _Conversation, call: LoggedCall, identity: str) -> None:
        """A session that is resumed may write its earlier replies again. Their ids keep them from counting twice."""
        call.agent = conversation.agent
        call.is_main = not conversation.agent
        self._calls.add(conversation.paid_by or conversation.session, call, identity)

    def _end_file(self) -> None:
        for conversation in self._conversations.values():
            self._close(conversation)
        self._conversations = {}
        self._session = ""


def _usage_in(reply: Json) -> Usage | None:
    """Claude Code writes zeros for a provider that reports no usage."""
    usage = make_reply({"usage": fields.counts(reply.get("usage"))}).usage
    return usage if usage and usage.tokens else None
