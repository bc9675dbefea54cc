"""Tunes the whole process for serving a long time. Only `serve` does this, never a program that embeds runbrake."""

import gc
import mimetypes
import sys
from contextlib import suppress
from importlib import import_module
from types import ModuleType

from runbrake import heap


def before_imports(store: str) -> None:
    """Keep the libraries from loading what a sidecar never uses."""
    # By default glibc gives each thread a heap of its own, whose free memory no other thread can use.
    heap.set_option(heap.ARENA_MAX, 1)
    # aiohttp reads the system's table of file types as it is imported. The dashboard names the types of its files.
    mimetypes.knownfiles.clear()
    # genai-prices imports an HTTP client, with which it could download newer prices.
    _import_at_first_use("httpx2")
    # aiohttp keeps only its start-up hooks in these lists, and the compiled kind would load the C++ library.
    _import_without("frozenlist", optional="frozenlist._frozenlist")

    # aiohttp escapes HTML but never unescapes any, and runbrake serves its metrics itself.
    _import_with_blanks("html", "html.entities")
    _import_with_blanks("prometheus_client", "http.server", "wsgiref.simple_server")
    # pydantic would read the metadata of every installed package to find plug-ins, which could then see the config.
    _put_in_place_of("pydantic.plugin._loader", get_plugins=tuple)

    from aiohttp import connector, web  # noqa: F401

    # A library that is loaded later gets the whole module.
    del sys.modules["html"]

    # aiohttp holds a second copy of the system's certificates for connections that check none, and we make no such.
    connector._SSL_CONTEXT_UNVERIFIED = connector._SSL_CONTEXT_VERIFIED
    if store.startswith("redis"):
        # redis-py loads OpenTelemetry's metrics wherever it finds them, though they are never turned on.
        _import_without("redis", optional="opentelemetry")


def _import_at_first_use(name: str) -> None:
    """importlib's LazyLoader would not do, since an `import` statement counts as a use of its module."""

    def from_the_real_one(attribute: str) -> object:
        if sys.modules.get(name) is stand_in:
            del sys.modules[name]
        return getattr(import_module(name), attribute)

    stand_in = _put_in_place_of(name, __getattr__=from_the_real_one)


def _put_in_place_of(name: str, **attributes: object) -> ModuleType:
    """Make a stand-in for a module, which counts only if the real one has not been imported."""
    stand_in = ModuleType(name)
    vars(stand_in).update(attributes)
    sys.modules.setdefault(name, stand_in)
    return stand_in


def _import_with_blanks(name: str, *unused: str) -> None:
    """Import a library with `object` for each name that it takes from these modules."""
    blanks = [_put_in_place_of(each, __getattr__=lambda _: object, __path__=[]) for each in unused]
    try:
        import_module(name)
    finally:
        for blank in blanks:
            if sys.modules[blank.__name__] is blank:
                del sys.modules[blank.__name__]


def _import_without(name: str, optional: str) -> None:
    """Import a library as if one of its optional dependencies were not installed."""
    if optional in sys.modules:
        return
    sys.modules[optional] = None  # type: ignore[assignment]
    try:
        import_module(name)
    finally:
        del sys.modules[optional]


def tune() -> None:
    gc.collect()
    # What start-up has left is never garbage, so the collector need not look at it again.
    gc.freeze()
    gc.set_threshold(5000, 10, 10)
    if sys.platform == "linux":
        import resource

        # A stream takes two files, and the usual soft limit is 1,024.
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    # By default glibc gives the memory of each large body back to the kernel.
    heap.set_option(heap.MMAP_THRESHOLD, 4 * 2**20)
    heap.set_option(heap.TRIM_THRESHOLD, 16 * 2**20)
    heap.trim()
