"""The dashboard's files. They hold no data: the page asks the API, with the token."""

from aiohttp import web

PATHS: tuple[str, ...] = ()


def add_to(app: web.Application) -> None:
    pass
