"""System calls that make file descriptors, called through libc.

The `os` module has some of them only if Python was built against recent headers, which
conda-forge's is not. Each function raises OSError.
"""

import ctypes
import os

PIDFD_OPEN, PIDFD_GETFD = 434, 438  # on every architecture
MFD_CLOEXEC = 1

_libc = ctypes.CDLL(None, use_errno=True)


def memory_file(name: str) -> int:
    """Return a descriptor of a new, empty file that lies in memory."""
    return _checked(_libc.memfd_create(name.encode(), MFD_CLOEXEC))


def copy_descriptor(pid: int, fd: int) -> int:
    """Return a descriptor of our own for what another process has open as `fd`."""
    process = _checked(_libc.syscall(PIDFD_OPEN, pid, 0))
    try:
        return _checked(_libc.syscall(PIDFD_GETFD, process, fd, 0))
    finally:
        os.close(process)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
