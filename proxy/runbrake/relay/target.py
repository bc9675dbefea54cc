"""Where a request is going, and which trajectory it belongs to."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import unquote, urljoin

from multidict import CIMultiDictProxy

from runbrake.config.schema import Config, Upstream
from runbrake.core.faults import Cause, Fault

_ID = re.compile(r"[!-~]([ -~]{0,198}[!-~])?")
_PATH = re.compile(r"(?P<prefix>(?:/t/(?P<id>[^/]*))?/(?P<name>[^/]*))(?P<rest>/.*)?", re.DOTALL)


@dataclass(frozen=True)
class Target:
    name: str
    upstream: Upstream
    prefix: str
    """What the agent put before the upstream's own path."""
    rest: str
    """The upstream's own path and query, encoded as they came."""
    path: str
    """`rest` as any server might understand it, for matching: see `normal_path`."""

    @property
    def raw_path(self) -> str:
        return self.rest.partition("?")[0]

    def url_for(self, path: str = "", without: Collection[str] = ()) -> str:
        """By default the request's own. `without` names query parameters to leave out."""
        own_path, mark, query = self.rest.partition("?")
        if without:
            query = "&".join(pair for pair in query.split("&") if pair.partition("=")[0] not in without)
            mark = "?" if query else ""
        base, path = self.upstream.url, path or own_path
        return (base.rstrip("/") if path else base) + path + mark + query

    def through_proxy(self, location: str) -> str:
        """A redirect within the upstream must lead the agent back here, not round the proxy."""
        base = self.upstream.url.rstrip("/")
        try:
            absolute = urljoin(self.url_for(), location)
        except ValueError:
            return location
        rest = absolute.removeprefix(base)
        return self.prefix + rest if absolute.startswith(base) and rest[:1] in ("", "/", "?") else location


def normal_path(path: str) -> str:
    """Decoded and in lower case, with no doubled or trailing slash, so that no spelling gets round a rule."""
    segments = [segment.partition(";")[0] for segment in re.split(r"[/\\]", unquote(path).lower())]
    if "." in segments or ".." in segments:
        raise Fault(Cause.BAD_REQUEST, "the path must not hold a `.` or `..` segment")
    return "/" + "/".join(filter(None, segments))


def find(config: Config, raw_path: str) -> Target:
    path, mark, query = raw_path.partition("?")
    found = _PATH.fullmatch(path)
    if not found or found["name"] not in config.upstreams:
        known = ", ".join(config.upstreams)
        raise Fault(Cause.NOT_FOUND, f"the path must start with /NAME or /t/ID/NAME, where NAME is one of: {known}")
    rest = found["rest"] or ""
    upstream = config.upstreams[found["name"]]
    return Target(found["name"], upstream, found["prefix"], rest + mark + query, normal_path(rest))


def given_id(header: str, headers: CIMultiDictProxy[str], raw_path: str) -> str | None:
    in_headers = set(headers.getall(header, ()))
    if len(in_headers) > 1:
        raise Fault(Cause.BAD_REQUEST, f"the request has several {header} headers that differ")
    found = _PATH.fullmatch(raw_path.partition("?")[0])
    in_path = unquote(found["id"]) if found and found["id"] is not None else None
    given = in_headers.pop() if in_headers else in_path
    return checked_id(given)


def checked_id(given: str | None) -> str | None:
    if given is not None and (not _ID.fullmatch(given) or given in (".", "..")):
        raise Fault(Cause.BAD_REQUEST, "a trajectory id must be 1 to 200 printable ASCII characters")
    return given
