"""Keep glibc's allocator from holding memory that the runner has freed. Other C libraries are left as they are."""

import ctypes
import sys

_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None) if sys.platform == "linux" else None
_glibc = _libc if hasattr(_libc, "malloc_trim") else None


def share_one_heap() -> None:
    """Call it before any thread starts. Each would get a heap of its own, though only one runs Python at a time."""
    if _glibc:
        _glibc.mallopt(_M_ARENA_MAX, 1)


def release_free_memory() -> None:
    if _glibc:
        _glibc.malloc_trim(0)
