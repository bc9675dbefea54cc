"""Steers glibc's allocator. With any other C library, these functions do nothing."""

import ctypes
import sys
from contextlib import suppress

# These are the parameters of `mallopt`, from glibc's malloc.h.
TRIM_THRESHOLD = -1
MMAP_THRESHOLD = -3
ARENA_MAX = -8


def set_option(parameter: int, value: int) -> None:
    _call("mallopt", parameter, value)


def trim() -> None:
    """Give free memory back to the kernel, after work that will not be done again."""
    _call("malloc_trim", 0)


def _call(function: str, *arguments: int) -> None:
    if sys.platform == "linux":
        with suppress(AttributeError):
            getattr(ctypes.CDLL(None), function)(*arguments)
