"""Where a request is going: its path is /NAME/REST, where NAME is an upstream's, perhaps after /t/ID[/parent/ID]."""

import re
from collections.abc import Collection
from urllib.parse import unquote, urljoin

from msgspec import Struct

from runbrake.config.schema import MODEL_KINDS, Config, Upstream
from runbrake.core.faults import Cause, Fault
from runbrake.formats.model_paths import AS_IF_GOOGLES
from runbrake.relay.upstream import versions

_PARAMETERS = re.compile(";[^/]*")
_PATH = re.compile(r"(?P<prefix>(?:/t/(?P<id>[^/]*))?/(?P<name>[^/]*))(?P<rest>/.*)?", re.DOTALL)
_PATH_OF_A_CHILD = re.compile(r"(?P<prefix>/t/[^/]*/parent/(?P<parent>[^/]*)/(?P<name>[^/]*))(?P<rest>/.*)?", re.DOTALL)


class Target(Struct, frozen=True):
    name: str
    upstream: Upstream
    prefix: str
    """What the agent put before the upstream's own path."""
    rest: str
    """The upstream's own path and query, encoded as they came. Only the API's version may differ: see `versions`."""
    path: str
    """That path as any server might understand it, for matching. See `normal_path`."""
    parent: str | None = None
    """The parent trajectory that the prefix names."""

    @property
    def raw_path(self) -> str:
        return self.rest.partition("?")[0]

    @property
    def query(self) -> str:
        return self.rest.partition("?")[2]

    def url_for(self, path: str = "", without: Collection[str] = ()) -> str:
        """Return the upstream's URL for this request, or for another path. `without` names parameters to leave out."""
        own_path, mark, query = self.rest.partition("?")
        if without:
            query = "&".join(pair for pair in query.split("&") if pair.partition("=")[0] not in without)
            mark = "?" if query else ""
        path = path or own_path
        base = self.upstream.url.rstrip("/") if path else self.upstream.url
        return base + path + mark + query

    def through_proxy(self, location: str) -> str:
        """Rewrite a redirect within the upstream, so that it leads the agent back here, and not round the proxy."""
        base = self.upstream.url.rstrip("/")
        try:
            absolute = urljoin(self.url_for(), location)
        except ValueError:
            return location
        rest = absolute.removeprefix(base)
        if absolute.startswith(base) and rest[:1] in ("", "/", "?"):
            return self.prefix + rest
        return location


def normal_path(path: str) -> str:
    """Decode a path and put it in lower case, with no doubled or trailing slash, so no spelling gets round a rule."""
    segments = _PARAMETERS.sub("", unquote(path).lower().replace("\\", "/")).split("/")
    if "." in segments or ".." in segments:
        raise Fault(Cause.BAD_REQUEST, "the path must not hold a `.` or `..` segment")
    return "/" + "/".join(filter(None, segments))


def find(config: Config, raw_path: str) -> Target:
    path, mark, query = raw_path.partition("?")
    # What follows this mark is never sent, so the upstream would get another path than the one that is judged here.
    if "#" in path:
        raise Fault(Cause.BAD_REQUEST, "the path must not hold a `#`")
    found = _PATH.fullmatch(path)
    parent = None
    # An upstream that is called `parent` keeps its paths.
    if found and found["name"] not in config.upstreams:
        found = _PATH_OF_A_CHILD.fullmatch(path)
        parent = unquote(found["parent"]) if found else None
    if not found or found["name"] not in config.upstreams:
        known = ", ".join(config.upstreams)
        starts = "/NAME, /t/ID/NAME or /t/ID/parent/ID/NAME"
        raise Fault(Cause.NOT_FOUND, f"the path must start with {starts}, where NAME is one of: {known}")
    rest = found["rest"] or ""
    upstream = config.upstreams[found["name"]]
    if upstream.kind in MODEL_KINDS and f"{rest}/".startswith(f"{AS_IF_GOOGLES}/"):
        rest = rest.removeprefix(AS_IF_GOOGLES)
    sent = versions.with_one(upstream, rest)
    return Target(found["name"], upstream, found["prefix"], sent + mark + query, normal_path(rest), parent)


def id_in_path(raw_path: str) -> str | None:
    found = _PATH.fullmatch(raw_path.partition("?")[0])
    if not found or found["id"] is None:
        return None
    return unquote(found["id"])
