"""Keeps the libraries from loading what a sidecar never uses, which saves each pod some MiB.

Only `serve` does this, never a program that embeds runbrake.
"""

import mimetypes
import sys
from importlib import import_module
from types import ModuleType

from runbrake import heap


def prepare(store: str) -> None:
    """Call this before the sidecar's modules are imported. `store` is its URL."""
    # By default glibc gives each thread a heap of its own, whose free memory no other thread can use.
    heap.set_option(heap.ARENA_MAX, 1)
    # aiohttp reads the system's table of file types as it is imported. The dashboard names the types of its files.
    mimetypes.knownfiles.clear()
    # genai-prices imports an HTTP client, with which it could download newer prices.
    _import_at_first_use("httpx2")
    # aiohttp keeps only its start-up hooks in these lists, and the compiled kind would load the C++ library.
    _import_without("frozenlist", optional="frozenlist._frozenlist")
    # pydantic would read the metadata of every installed package to find plug-ins, which could then see the config.
    _put_in_place_of("pydantic.plugin._loader", get_plugins=tuple)

    from aiohttp import connector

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


def _import_without(name: str, optional: str) -> None:
    """Import a library as if one of its optional dependencies were not installed."""
    if optional in sys.modules:
        return
    sys.modules[optional] = None  # type: ignore[assignment]
    try:
        import_module(name)
    finally:
        del sys.modules[optional]
