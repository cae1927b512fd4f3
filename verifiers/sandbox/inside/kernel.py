"""System calls that the standard library does not wrap."""

import ctypes
import os
import struct

PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 4, 36, 38

_libc = ctypes.CDLL(None, use_errno=True)
_syscall, _prctl = _libc.syscall, _libc.prctl


def syscall(number: int, *arguments: int | bytes | None) -> int:
    return _checked(_syscall(*(ctypes.c_long(x) if isinstance(x, int) else x for x in (number, *arguments))))


def prctl(option: int, value: int) -> None:
    _checked(_prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))


def drop_privileges() -> None:
    """After this, root is a user like any other, and running a program brings nothing back."""
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    _checked(_libc.capset(ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0)), bytes(24)))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
