"""Tunes the whole process for serving a long time. Only `serve` does this, never a program that embeds runbrake."""

import gc
import sys
from contextlib import suppress

from runbrake import heap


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
