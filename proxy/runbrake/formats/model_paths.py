"""Reads and replaces the name of a model in a path, where the clouds put it."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

AS_IF_GOOGLES = "/aiplatform.googleapis.com"
"""The end of a base URL for google-genai on Vertex, which runbrake takes off again.

That SDK forgets a project in its environment, and then sends no path, unless its base URL ends in Google's domain.
"""

_GOOGLE = re.compile(r"/(?:models|tunedModels|endpoints)/(?P<name>[^/:]+?)(?::|%3[Aa])\w+/?\Z")
# An ARN has colons and, once it is decoded, slashes.
_BEDROCK = re.compile(
    r"/model/(?P<name>.+)/(?:converse(?:-stream)?|invoke(?:-with-response-stream)?|count-tokens)/?\Z", re.DOTALL
)
_DEPLOYMENT = re.compile(r"/(?:deployments|models|tunedModels)/(?P<name>[^/:]+)[/:]")
# The route that counts tokens knows a model, but not a profile that spreads it over regions.
_REGIONS_OF_A_PROFILE = re.compile(r"(?<=/model/)(?:[a-z]{2}|apac|global|us-gov)\.(?=[\w-]+\.)")


class NamedModel(NamedTuple):
    name: str = ""
    is_final: bool = False
    """This is the model that runs, whatever the body says. Otherwise it may be only a deployment's name."""


def model_in(raw_path: str) -> NamedModel:
    """Return the model that a path names. The name is empty if it names none."""
    found = _find(unquote(raw_path))
    if not found:
        return NamedModel()
    return NamedModel(found["name"], is_final=found.re is not _DEPLOYMENT)


def with_model(raw_path: str, model: str) -> str:
    """Return the path with another model in it, or as it is if it names none."""
    found = _find(raw_path)
    if not found:
        return raw_path
    start, end = found.span("name")
    # Vertex writes a version as `name@version`, and its clients leave that unescaped.
    return raw_path[:start] + quote(model, safe="@") + raw_path[end:]


def bedrock_counter(raw_path: str) -> str:
    """Return the path at which Bedrock counts tokens for the model that this path asks."""
    of_the_model = _REGIONS_OF_A_PROFILE.sub("", raw_path.rstrip("/").rpartition("/")[0], count=1)
    return f"{of_the_model}/count-tokens"


def _find(path: str) -> re.Match[str] | None:
    return _GOOGLE.search(path) or _BEDROCK.search(path) or _DEPLOYMENT.search(path)
