"""Buffers between guard pages, so that a kernel which leaves its buffer crashes."""

import contextlib
import ctypes
import mmap

GUARD = 2**35  # Address space only. No 32-bit index into 8-byte elements can jump it.
PROT_NONE = 0

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


@contextlib.contextmanager
def guarded(data, side):
    """The address of a copy of `data` whose "start" or "end" touches a guard.

    Guards are whole pages, so only one side at a time can be exact to the byte.
    """
    slack = -len(data) % mmap.PAGESIZE
    total = GUARD + len(data) + slack + GUARD
    base = _checked(_libc.mmap(None, total, PROT_NONE, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, 0))
    try:
        _checked(_libc.mprotect(base + GUARD, len(data) + slack, mmap.PROT_READ | mmap.PROT_WRITE))
        address = base + GUARD + (slack if side == "end" else 0)
        ctypes.memmove(address, data, len(data))
        yield address
    finally:
        _libc.munmap(base, total)


def _checked(result):
    if result == -1:
        raise OSError(ctypes.get_errno(), "Cannot map guard pages")
    return result
