"""Serves the dashboard's files. They hold no data: the page asks the API, with the token."""

from functools import cache
from hashlib import sha256
from pathlib import Path

from aiohttp import web

FOLDER = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def _url_path(file: Path) -> str:
    if file.name == "index.html":
        return "/"
    return f"/static/{file.relative_to(FOLDER).as_posix()}"


_FILES = {_url_path(file): file for file in sorted(FOLDER.rglob("*")) if file.suffix in _TYPES}
PATHS: tuple[str, ...] = tuple(_FILES)

_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    *(f"{directive} 'none'" for directive in ("base-uri", "form-action", "frame-ancestors", "trusted-types")),
    "require-trusted-types-for 'script'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def add_to(app: web.Application) -> None:
    for path in PATHS:
        app.router.add_get(path, _serve)


@cache
def _read(file: Path) -> tuple[bytes, str]:
    """Return the file's content and its ETag."""
    body = file.read_bytes()
    return body, sha256(body).hexdigest()[:16]


async def _serve(request: web.Request) -> web.Response:
    file = _FILES[request.path]
    body, tag = _read(file)
    headers = _HEADERS | {"ETag": f'"{tag}"'}
    if any(known.value == tag for known in request.if_none_match or ()):
        return web.Response(status=304, headers=headers)
    return web.Response(body=body, content_type=_TYPES[file.suffix], charset="utf-8", headers=headers)
