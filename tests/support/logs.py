"""Writes scripted runs in the layout of each program whose logs `replay` reads."""

import hashlib
import json
from dataclasses import dataclass
from datetime import UTC, datetime

MODEL = "test-model"
PRICES = "prices: {test-model: {input: 10, cache_read: 1, cache_write: 20, output: 100}}"
"""At these, a step costs 0.0048."""
START = 1_790_000_000
FRESH, CACHED, WRITTEN, OUTPUT, THOUGHT = 100, 800, 50, 20, 5
INPUT = FRESH + CACHED + WRITTEN
TOOLS = [{"type": "function", "function": {"name": "shell"}}]


@dataclass
class Step:
    """One model call, which takes a second. Without a command it is the answer."""

    run: str
    number: int
    at: float
    command: str = ""
    result: str = ""
    failed: bool = False
    wait: float = 0

    @property
    def id(self):
        return hashlib.sha256(f"{self.run} {self.number}".encode()).hexdigest()[:24]

    @property
    def answered_at(self):
        return self.at + 1 + self.wait


def run(name, commands, wait=0.1, failed=False, start=START):
    """Each command comes with its result."""
    steps = [
        Step(name, number, start + number * (1 + wait), command, result, failed, wait)
        for number, (command, result) in enumerate(commands)
    ]
    return [*steps, Step(name, len(steps), start + len(steps) * (1 + wait))]


def healthy(name, steps=4, **options):
    return run(
        name, [(f"cat {name}-{n}.txt", f"chapter {'abcdefg'[n % 7] * (n + 3)}") for n in range(steps - 1)], **options
    )


def looping(name, steps=40, **options):
    return run(name, [("status", "the job is queued")] * (steps - 1), **options)


def iso(at):
    return datetime.fromtimestamp(at, UTC).isoformat().replace("+00:00", "Z")


def lines(documents):
    return "".join(json.dumps(document) + "\n" for document in documents)


def indented(documents):
    return "".join(json.dumps(document, indent=2) + "\n" for document in documents)


def claude_code(steps, **fields):
    def line(kind, at, message):
        return {"type": kind, "sessionId": steps[0].run, "timestamp": iso(at), "message": message} | fields

    found = [{"type": "queue-operation"}, line("user", steps[0].at, {"role": "user", "content": "Go."})]
    for step in steps:
        usage = {"input_tokens": FRESH, "cache_read_input_tokens": CACHED, "cache_creation_input_tokens": WRITTEN}
        reply = {"id": f"msg_{step.id}", "role": "assistant", "model": MODEL}
        last = {"type": "text", "text": "Done."}
        if step.command:
            last = {"type": "tool_use", "id": step.id, "name": "shell", "input": {"command": step.command}}
        for block, output in (({"type": "thinking", "thinking": "Hm."}, 1), (last, OUTPUT)):
            counts = usage | {"output_tokens": output, "output_tokens_details": {"thinking_tokens": THOUGHT}}
            found.append(line("assistant", step.at + 1, reply | {"content": [block], "usage": counts}))
        if step.command:
            result = {"type": "tool_result", "tool_use_id": step.id, "content": step.result, "is_error": step.failed}
            found.append(line("user", step.answered_at, {"role": "user", "content": [result]}))
    return found


def codex_line(kind, at, /, **payload):
    return {"timestamp": iso(at), "type": kind, "payload": payload}


def codex_count(at, calls):
    last = {
        "input_tokens": INPUT,
        "cached_input_tokens": CACHED,
        "cache_write_input_tokens": WRITTEN,
        "output_tokens": OUTPUT,
        "reasoning_output_tokens": THOUGHT,
    }
    total = {key: value * calls for key, value in last.items()}
    return codex_line("event_msg", at, type="token_count", info={"last_token_usage": last, "total_token_usage": total})


def codex_message(at, role, text):
    return codex_line("response_item", at, type="message", role=role, content=[{"type": "text", "text": text}])


def codex(steps, usage_first=False, **meta):
    start = steps[0].at
    found = [
        codex_line("session_meta", start, id=steps[0].run, **meta),
        codex_line("turn_context", start, model=MODEL),
        codex_message(start, "user", "Go."),
        codex_line("a_later_release's_line", start),
    ]
    for step in steps:
        items = [codex_line("response_item", step.at + 1, type="reasoning", summary=[])]
        items.append(codex_line("event_msg", step.at + 1, type="token_count", info=None))
        if step.command:
            call = {"name": "shell", "arguments": json.dumps({"command": step.command}), "call_id": step.id}
            result = {"call_id": step.id, "output": step.result} | ({"status": "failed"} if step.failed else {})
            items.append(codex_line("response_item", step.at + 1, type="function_call", **call))
            items.append(codex_line("response_item", step.answered_at, type="function_call_output", **result))
        else:
            items.append(codex_message(step.at + 1, "assistant", "Done."))
        counts = [codex_count(step.answered_at, step.number + 1)] * 2
        found += counts + items if usage_first else items + counts
    return found


def atif(steps, results_apart=False):
    found = [{"source": "user", "message": "Go.", "timestamp": iso(steps[0].at)}]
    for step in steps:
        extra = {"cache_creation_input_tokens": WRITTEN, "reasoning_tokens": THOUGHT}
        metrics = {"prompt_tokens": INPUT, "cached_tokens": CACHED, "completion_tokens": OUTPUT, "extra": extra}
        found.append({"source": "agent", "message": "Done.", "timestamp": iso(step.at + 1), "metrics": metrics})
        if not step.command:
            continue
        call = {"tool_call_id": step.id, "function_name": "shell", "arguments": {"command": step.command}}
        found[-1] |= {"message": "", "tool_calls": [call]}
        if results_apart:
            found.append({"source": "agent", "message": "Tool result", "timestamp": iso(step.answered_at)})
        result = {"source_call_id": step.id, "content": step.result, "extra": {"is_error": step.failed}}
        found[-1]["observation"] = {"results": [result]}
    agent = {"name": "a", "version": "1", "model_name": MODEL}
    return {"schema_version": "ATIF-v1.6", "session_id": steps[0].run, "agent": agent, "steps": found}


def litellm(steps, named=False, call_id=lambda step: step.id):
    history = [{"role": "system", "content": "Be good."}, {"role": "user", "content": "Go."}]
    found = []
    for step in steps:
        reply = {"role": "assistant", "content": "Done."}
        if step.command:
            function = {"name": "shell", "arguments": json.dumps({"command": step.command})}
            reply = {"role": "assistant", "content": None, "tool_calls": [{"id": call_id(step), "function": function}]}
        usage = {
            "prompt_tokens": INPUT,
            "completion_tokens": OUTPUT,
            "prompt_tokens_details": {"cached_tokens": CACHED},
            "completion_tokens_details": {"reasoning_tokens": THOUGHT},
            "cache_creation_input_tokens": WRITTEN,
        }
        found.append(
            {
                "id": f"chatcmpl-{step.id}",
                "trace_id": step.run if named else f"{step.run}-{step.number}",
                "call_type": "acompletion",
                "status": "success",
                "model": MODEL,
                "startTime": step.at,
                "endTime": step.at + 1,
                "prompt_tokens": INPUT,
                "completion_tokens": OUTPUT,
                "response_cost": 0,
                "model_parameters": {"tools": TOOLS},
                "messages": history,
                "response": {"choices": [{"message": reply}], "usage": usage},
            }
        )
        result = {"role": "tool", "tool_call_id": call_id(step), "content": step.result, "is_error": step.failed}
        history = [*history, reply, result]
    return found


def span(trace, name, parent, start, end, attributes, failed=False):
    """A span as the Python SDK's console exporter prints it."""
    return {
        "context": {"trace_id": f"0x{trace}", "span_id": f"0x{name}"},
        "parent_id": parent and f"0x{parent}",
        "start_time": iso(start),
        "end_time": iso(end),
        "status": {"status_code": "ERROR" if failed else "UNSET"},
        "attributes": {f"gen_ai.{key}": value for key, value in attributes.items()},
    }


def spans(steps, content=json.dumps, trace=None, parent=None, tools=True):
    """`content` encodes a structured attribute. With None, no content is captured."""
    root = f"root-{steps[0].run}"
    trace = trace or steps[0].run
    total = {"operation.name": "invoke_agent", "request.model": MODEL, "usage.input_tokens": INPUT * len(steps)}
    found = [span(trace, root, parent, steps[0].at, steps[-1].at + 1, total | {"usage.output_tokens": 9})]
    history = [{"role": "user", "parts": [{"type": "text", "content": "Go."}]}]
    for step in steps:
        part = {"type": "text", "content": "Done."}
        if step.command:
            part = {"type": "tool_call", "id": step.id, "name": "shell", "arguments": {"command": step.command}}
        reply = {"role": "assistant", "parts": [part]}
        attributes = {
            "operation.name": "chat",
            "request.model": MODEL,
            "usage.input_tokens": INPUT,
            "usage.output_tokens": OUTPUT,
            "usage.cache_read.input_tokens": CACHED,
            "usage.cache_creation.input_tokens": WRITTEN,
            "usage.reasoning.output_tokens": THOUGHT,
        }
        if content:
            attributes |= {"input.messages": content(history), "output.messages": content([reply])}
        found.append(span(trace, step.id, root, step.at, step.at + 1, attributes))
        if step.command and tools:
            tool = {"operation.name": "execute_tool", "tool.name": "shell", "tool.call.id": step.id}
            found.append(span(trace, f"tool-{step.id}", root, step.at + 1, step.answered_at, tool, step.failed))
        result = {"type": "tool_call_response", "id": step.id, "response": step.result}
        history = [*history, reply, {"role": "tool", "parts": [result]}]
    return found


def otlp(printed):
    """A span as the collector's file exporter writes it."""

    def typed(value):
        if isinstance(value, dict):
            return {"kvlistValue": {"values": pairs(value)}}
        if isinstance(value, list):
            return {"arrayValue": {"values": list(map(typed, value))}}
        return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}

    def pairs(attributes):
        return [{"key": key, "value": typed(value)} for key, value in attributes.items()]

    def nanoseconds(text):
        return str(round(datetime.fromisoformat(text).timestamp() * 1000) * 10**6)

    written = {
        "traceId": printed["context"]["trace_id"][2:],
        "spanId": printed["context"]["span_id"][2:],
        "parentSpanId": (printed["parent_id"] or "")[2:],
        "startTimeUnixNano": nanoseconds(printed["start_time"]),
        "endTimeUnixNano": nanoseconds(printed["end_time"]),
        "status": {"code": 2} if printed["status"]["status_code"] == "ERROR" else {},
        "attributes": pairs(printed["attributes"]),
    }
    return {"resourceSpans": [{"scopeSpans": [{"spans": [written]}]}]}
