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
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):  # a stream takes two files, and the usual soft limit is 1,024
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        with suppress(AttributeError):  # glibc alone has it, and by default gives each large body back to the kernel
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_M_MMAP_THRESHOLD, 4 * 2**20)
            mallopt(_M_TRIM_THRESHOLD, 16 * 2**20)
