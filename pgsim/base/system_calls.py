"""Calls that `os` lacks in a Python built for old systems, such as conda's."""

import ctypes
import os

_MFD_CLOEXEC = 1
# These two have the same numbers on every architecture.
_SYS_PIDFD_OPEN = 434
_SYS_PIDFD_GETFD = 438

_libc = ctypes.CDLL(None, use_errno=True)


def memfd_create(name: str) -> int:
    return _checked(_libc.memfd_create(name.encode(), _MFD_CLOEXEC))


def pidfd_open(pid: int) -> int:
    return _checked(_libc.syscall(_SYS_PIDFD_OPEN, pid, 0))


def pidfd_getfd(process: int, descriptor: int) -> int:
    return _checked(_libc.syscall(_SYS_PIDFD_GETFD, process, descriptor, 0))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
