"""What Google checks in a generateContent request."""

import base64
import hashlib
import json
import re
import uuid

from tests.support.rules import Rejected

KEYS = {"model", "contents", "systemInstruction", "tools", "toolConfig", "generationConfig"}
KEYS |= {"safetySettings", "cachedContent", "serviceTier", "labels", "store"}
MARK = base64.b64decode("+/+/")
"""Starts every signature, so that its standard and its URL-safe spelling always differ."""


def camel(fields):
    """The API takes each field name in either spelling."""
    named = {re.sub(r"_(.)", lambda found: found[1].upper(), key): value for key, value in (fields or {}).items()}
    return {key: value for key, value in named.items() if value is not None}


def unwrap(request, body):
    """The generateContent request in a body. A token count takes one whole, or else only its contents."""
    if request.path.endswith(":streamGenerateContent") and request.query.get("alt") != "sse":
        raise Rejected("this provider streams only with alt=sse")
    if not request.path.endswith(":countTokens"):
        return body
    if "/publishers/" in request.path:
        if camel(body).keys() - {"contents", "systemInstruction", "tools", "generationConfig"}:
            raise Rejected(f"Vertex's countTokens does not take all of {list(body)}")
        return body
    if camel(body).keys() == {"contents"}:
        return body
    inner = camel(body).get("generateContentRequest", {})
    if len(body) != 1 or not inner.get("model", "").startswith("models/"):
        raise Rejected("countTokens takes contents, or a generateContentRequest that names models/MODEL")
    return inner


def history(body):
    """The turns. A client may keep each chunk of a streamed reply as a content of its own: they are one turn."""
    turns = []
    for at, content in enumerate(body.get("contents") or []):
        role, parts = content.get("role") or "user", [camel(part) for part in content.get("parts") or []]
        if role not in ("user", "model") or not parts or not all(parts):
            raise Rejected(f"contents[{at}]: needs the role user or model, and parts that are not empty")
        if role == "model" and turns and turns[-1]["role"] == "model":
            turns[-1]["parts"] += parts
        else:
            turns.append({"role": role, "parts": parts})
    return turns


def _of(turn, key):
    return [part[key] for part in turn["parts"] if key in part]


def _bare(turn):
    """Without thoughts and signatures, and with the model's text in one piece."""
    parts = [{k: v for k, v in p.items() if k != "thoughtSignature"} for p in turn["parts"] if not p.get("thought")]
    if turn["role"] == "model":
        said = "".join(part.get("text", "") for part in parts)
        parts = [{"text": said}] * bool(said) + [part for part in parts if "text" not in part]
    return {"role": turn["role"], "parts": parts}


def prefix(body, turns):
    body = camel(body)
    return {"system": body.get("systemInstruction"), "tools": body.get("tools"), "messages": list(map(_bare, turns))}


def results(turns):
    """The values of each response, a line each."""
    answers = [answer["response"].values() for turn in turns for answer in _of(turn, "functionResponse")]
    return ["\n".join(v if isinstance(v, str) else json.dumps(v) for v in values) for values in answers]


def _seal(name, arguments, nonce):
    return MARK + nonce + hashlib.sha256(json.dumps([name, arguments, nonce.hex()], sort_keys=True).encode()).digest()


def sign(call, seed=""):
    """Fits this call alone. No two are the same, unless they have the same seed."""
    nonce = hashlib.sha256(seed.encode()).digest()[:16] if seed else uuid.uuid4().bytes
    return base64.b64encode(_seal(call.name, json.loads(call.text), nonce)).decode()


def _check_signature(at, part):
    call = part["functionCall"]
    try:
        given = base64.b64decode(part.get("thoughtSignature", "").replace("-", "+").replace("_", "/"), validate=True)
    except ValueError:
        raise Rejected(f"contents[{at}]: a thought signature is not base64") from None
    if given != _seal(call.get("name"), call.get("args") or {}, given[len(MARK) :][:16]):
        raise Rejected(f"contents[{at}]: the function call {call.get('name')} is missing its own thought signature")


def cap(body):
    return camel(camel(body).get("generationConfig")).get("maxOutputTokens")


def check(body, turns):
    """Returns how many signatures it verified."""
    if unknown := camel(body).keys() - KEYS:
        raise Rejected(f"unknown names {sorted(unknown)}")
    if not turns:
        raise Rejected("contents is not specified")
    if cap(body) is not None and (not isinstance(cap(body), int) or cap(body) < 1):
        raise Rejected("maxOutputTokens: must be positive")
    tools = camel(body).get("tools") or []
    kinds = {kind for tool in ([tools] if isinstance(tools, dict) else tools) for kind in camel(tool)}
    mixes_tools = {"googleSearch", "functionDeclarations"} <= kinds
    if mixes_tools and not camel(camel(body).get("toolConfig")).get("includeServerSideToolInvocations"):
        raise Rejected("enable includeServerSideToolInvocations to use built-in tools with function calling")
    asked, verified = [], 0
    for at, turn in enumerate(turns):
        answers, calls = _of(turn, "functionResponse"), _of(turn, "functionCall")
        if answers if turn["role"] == "model" else calls:
            raise Rejected(f"contents[{at}]: calls come from the model, and responses from the user")
        if (answered := [answer.get("name") for answer in answers]) != asked:
            raise Rejected(f"contents[{at}]: the calls {asked} are answered by {answered}")
        if any(not isinstance(answer.get("response"), dict) for answer in answers):
            raise Rejected(f"contents[{at}]: a function's response is an object")
        if any(not isinstance(call.get("args", {}), dict) for call in calls):
            raise Rejected(f"contents[{at}]: a call's args are an object")
        if calls:
            _check_signature(at, next(part for part in turn["parts"] if "functionCall" in part))
        asked, verified = [call.get("name") for call in calls], verified + bool(calls)
    if asked:
        raise Rejected(f"the calls {asked} have no response")
    return verified
