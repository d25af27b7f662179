"""Decides when freed memory goes back to the system."""

import ctypes
import platform

_MANY_TILES = 2000
"""For a smaller slide it would cost more time than the memory is worth."""
_BATCHES_BYTES = 16 << 20


def reuse_freed_batches() -> None:
    """glibc would give a batch's arrays back each time, and the next batch would wait for fresh pages.

    It keeps twice the largest block that was ever freed. This one is never written, so it takes no memory.
    """
    bytes(_BATCHES_BYTES)


def release_freed_memory(tiles: int) -> None:
    """glibc keeps what a thread has freed for that thread alone, so the next stage's needs would come on top of it."""
    if tiles >= _MANY_TILES and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
