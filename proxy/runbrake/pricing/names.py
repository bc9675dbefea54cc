"""Works out who may sell a model, and under which name a price list has it.

A cloud is known by its host, and also by its login or the form of its names, since the host may be a private one.
"""

import re
from collections.abc import Iterator

from genai_prices.types import Provider

from runbrake.pricing.endpoint import Endpoint

_ON_BEDROCK = re.compile(r"(?:(?P<scope>[a-z-]+)\.)?(?P<id>[a-z][a-z0-9]+\.(?P<name>[a-z].*?)(?:-v\d+(?::\w+)*)?)")
"""Such as `us.anthropic.claude-sonnet-4-5-20250929-v1:0`, whose scope says where it may run."""
_ON_VERTEX = re.compile(r"(?P<name>[\w.-]+)@(?P<version>[\w-]+)")


def candidates(providers: list[Provider], model: str, endpoint: Endpoint) -> Iterator[tuple[Provider, str]]:
    """Yield the providers that may sell a model, the likeliest first, each with the name to ask it for."""

    def named(seller: str, *names: str) -> list[tuple[Provider, str]]:
        return [(each, name) for each in providers if each.id == seller for name in names]

    def by_family(name: str) -> list[tuple[Provider, str]]:
        return [(each, name) for each in providers if each.model_match and each.model_match.is_match(name)]

    # The last part of an ARN is the id of a model or of an inference profile.
    maker, _, bare_name = model.rpartition("/")
    if model.startswith("arn:"):
        if not maker.endswith((":foundation-model", ":inference-profile")):
            return
        model = bare_name

    yield from ((each, model) for each in providers if re.match(each.api_pattern, endpoint.url))
    yield from named(endpoint.cloud, model)
    on_bedrock = _ON_BEDROCK.fullmatch(bare_name)
    if on_bedrock:
        # Every scope but `global` has the price of a single region, and the list may not know a new one.
        yield from named("aws", bare_name, on_bedrock["id"], f"us.{on_bedrock['id']}")
    on_vertex = _ON_VERTEX.fullmatch(bare_name)
    if on_vertex:
        yield from named("google", bare_name, f"{on_vertex['name']}-{on_vertex['version']}", on_vertex["name"])
    yield from named(maker, bare_name)
    yield from by_family(model)
    yield from named("google" if endpoint.kind == "gemini" else endpoint.kind, model)

    # A cloud mostly asks what the model's maker does, and the list may have a new model only under its maker.
    if on_bedrock:
        yield from by_family(on_bedrock["name"])
        yield from by_family(on_bedrock["id"].partition(".")[2])
    if maker:
        yield from by_family(bare_name)
