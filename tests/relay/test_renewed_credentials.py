"""A cloud's SDK renews its credential in the middle of a run. With no id, the model must keep its hidden turns."""

import json
from base64 import urlsafe_b64encode

import pytest

from tests.support.provider import Turn, asks, call
from tests.support.proxy import request_body


def signature(key):
    return f"AWS4-HMAC-SHA256 Credential={key}/20260101/us-east-1/bedrock/aws4_request, Signature=00"


def entra_token(subject, issued_at):
    claims = json.dumps({"iss": "tenant", "sub": subject, "iat": issued_at}).encode()
    return f"Bearer eyJhbGciOiJub25lIn0.{urlsafe_b64encode(claims).decode().rstrip('=')}.c2ln"


@pytest.mark.parametrize(
    ("upstream", "first", "second", "is_the_same"),
    [
        ("bedrock", signature("ASIAFIRST"), signature("ASIASECOND"), True),
        ("bedrock", signature("AKIAFIRST"), signature("AKIASECOND"), False),
        ("bedrock", "Bearer ya29.first", "Bearer ya29.second", True),
        ("bedrock", entra_token("a", 1), entra_token("a", 2), True),
        ("bedrock", entra_token("a", 1), entra_token("b", 1), False),
        ("openai", "Bearer ya29.first", "Bearer ya29.second", False),
    ],
    ids=["aws", "lasting-keys", "google", "entra", "another-subject", "no-cloud"],
)
async def test_a_renewed_credential_is_the_same_caller_in_a_cloud(
    start, provider, upstream, first, second, is_the_same
):
    proxy = await start("tools: {delete_db: {calls: 0}}")
    provider.play(asks(call("delete_db")), asks(call("search_web")), Turn("Done."))
    body = request_body("chat")

    def ask(credential):
        path = f"/{upstream}/v1/chat/completions"
        return proxy.post(path, json=body, trajectory=None, headers={"Authorization": credential})

    turn = (await (await ask(first)).json())["choices"][0]["message"]
    body["messages"] += [turn, {"role": "tool", "tool_call_id": turn["tool_calls"][0]["id"], "content": "Found."}]
    await ask(second)

    assert (b"delete_db was not run" in provider.asked[2].raw) is is_the_same
