"""Hands freed memory back to the system."""

import ctypes
import platform

_MANY_TILES = 2000
"""For a smaller slide it would cost more time than the memory is worth."""


def release_freed_memory(tiles: int) -> None:
    """glibc keeps what a thread has freed for that thread alone, so the next stage's needs would come on top of it."""
    if tiles >= _MANY_TILES and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
