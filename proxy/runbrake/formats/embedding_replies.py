"""Reads what an embedding has used, wherever its provider says so."""

from runbrake.core.types import Usage
from runbrake.formats import reported_cost
from runbrake.formats.documents import Json, as_count, as_object, as_objects, as_text
from runbrake.formats.gemini import replies as gemini
from runbrake.formats.reply import Reply


def make_reply(document: Json) -> Reply:
    cost = reported_cost.in_usage(as_object(document.get("usage")))
    return Reply({}, _read_usage(document), model=as_text(document.get("model")), cost=cost)


def _read_usage(document: Json) -> Usage | None:
    of_gemini = gemini.read_usage(as_object(document.get("usageMetadata")), {})
    if of_gemini:
        return of_gemini
    usage = as_object(document.get("usage"))
    on_vertex = [as_object(each.get("embeddings")) for each in as_objects(document.get("predictions"))]
    counts = (
        usage.get("prompt_tokens"),
        usage.get("input_tokens"),
        usage.get("total_tokens"),
        document.get("inputTextTokenCount"),
        as_object(as_object(document.get("meta")).get("billed_units")).get("input_tokens"),
        sum(as_count(as_object(each.get("statistics")).get("token_count")) for each in on_vertex),
    )
    tokens = max(map(as_count, counts))
    if not tokens:
        return None
    return Usage(tokens)
