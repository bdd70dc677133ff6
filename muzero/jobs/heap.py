"""The process's own memory."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's malloc.h


def keep_freed_memory() -> None:
    """Or each batch's memory goes back to the system, and faults in again."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in [(_TRIM_THRESHOLD, 256 << 20), (_MMAP_THRESHOLD, 32 << 20)]:
            ctypes.CDLL(None).mallopt(option, size)
