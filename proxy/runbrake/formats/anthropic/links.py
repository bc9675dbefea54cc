"""What the provider keeps between Anthropic requests: a container that runs code, and a thread that has the history."""

from dataclasses import replace

from runbrake.formats.body import Body
from runbrake.formats.documents import Json, Raw, as_object, as_text, dumps
from runbrake.formats.reply import Reply


def has_thread(body: Body) -> bool:
    return bool(body.get("thread"))


def parent(body: Body) -> str:
    return as_text(as_object(body.get("thread")).get("previous_message_id"))


def with_parent(reply_id: str) -> dict[str, Raw]:
    return {"thread": dumps({"type": "continue", "previous_message_id": reply_id})}


def linked(reply: Reply, message: Json, is_in_a_thread: bool) -> Reply:
    """Return the reply with the ids by which a later request can go on from it."""
    container = as_text(as_object(message.get("container")).get("id"))
    if not container and not is_in_a_thread:
        return reply
    reply_id = as_text(message.get("id")) if is_in_a_thread else ""
    return replace(reply, id=reply_id, links={"container": container, "message": reply_id})


def afresh(body: Body) -> dict[str, Raw]:
    """Return the fields to change, so that a request with more messages has no token that was issued without them."""
    changes: dict[str, Raw] = {}
    if body.get("fallback_credit_token"):
        changes["fallback_credit_token"] = b"null"
    if as_object(body.get("resumption")).get("token"):
        changes["resumption"] = dumps({"type": "enabled"})
    return changes


def going_on(body: Body, links: dict[str, str], answers: list[Json]) -> dict[str, Raw]:
    """Return the fields to change in a request that answers a reply with these links."""
    changes: dict[str, Raw] = {}
    # A call from running code can be answered only in that code's container.
    if links["container"]:
        given = body.get("container")
        if isinstance(given, dict):
            changes["container"] = dumps(given | {"id": links["container"]})
        else:
            changes["container"] = dumps(links["container"])
    # A thread goes on from each reply only once, and this request's parent has had its turn.
    if links["message"] and parent(body):
        changes |= with_parent(links["message"]) | {"messages": dumps(answers)}
    return changes
