"""When glibc gives freed memory back. Its settings hold for the whole process, so only jobs and commands make any."""

import ctypes
import platform


def release_freed_memory() -> None:
    """Validation and steps free blocks of other sizes, in other threads, which would pile up."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def keep_freed_memory() -> None:
    """Stop glibc from giving a step's activations back to the kernel, to fault them in again at the next."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold = -1  # the numbers of these settings in malloc.h
        mmap_threshold = -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 * 2**20)  # the most that every release accepts
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)


def warm_heap() -> None:
    """Most of that gain, with no setting, for a user's own process.

    glibc keeps twice the largest block that was ever freed, if it was under 32 MB. This one is never touched.
    """
    bytes(30 * 2**20)
