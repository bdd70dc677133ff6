"""Setting a process up for training on its CPU."""

import ctypes
import platform

import torch

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's malloc.h


def prepare_cpu(threads: int) -> None:
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # tiny Adam moments and probabilities slow a CPU many times over
    if (
        platform.libc_ver()[0] == "glibc"
    ):  # or each update's memory goes back to the system, and faults in again
        for option, size in [(_TRIM_THRESHOLD, 256 << 20), (_MMAP_THRESHOLD, 32 << 20)]:
            ctypes.CDLL(None).mallopt(option, size)
