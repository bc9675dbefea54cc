"""Tunes the whole process for serving a long time. Only `serve` does this, never a program that embeds runbrake."""

import ctypes
import gc
import sys
from contextlib import suppress

# These are the parameters of `mallopt`, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def tune() -> None:
    # What start-up made is never garbage, so the collector need not look at it again.
    gc.freeze()
    gc.set_threshold(5000, 10, 10)
    if sys.platform == "linux":
        import resource

        # A stream takes two files, and the usual soft limit is 1,024.
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
        # By default glibc gives the memory of each large body back to the kernel. Other C libraries lack `mallopt`.
        with suppress(AttributeError):
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_M_MMAP_THRESHOLD, 4 * 2**20)
            mallopt(_M_TRIM_THRESHOLD, 16 * 2**20)
