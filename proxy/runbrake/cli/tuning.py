"""Settings of the whole process, for one that serves for long."""

import ctypes
import gc
import sys
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune() -> None:
    gc.freeze()  # what start-up made is never garbage
    gc.set_threshold(5000, 10, 10)
    if sys.platform == "linux":
        with suppress(AttributeError):  # glibc alone has it, and by default gives each large body back to the kernel
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_M_MMAP_THRESHOLD, 4 * 2**20)
            mallopt(_M_TRIM_THRESHOLD, 16 * 2**20)
