"""What a syscall waits on, from its arguments."""

import ctypes
import struct
from collections.abc import Callable, Mapping

from hangscope.model.capture import Syscall
from hangscope.model.proctext import RawSyscall
from hangscope.model.syscall_names import EPOLLS, FD_FIRST, SLEEPS, syscall_name

UNKNOWN = 0xDEAD_0000_DEAD_0001  # a register that was not read
LOCK_WAITS = (7, 38)  # F_SETLKW and F_OFD_SETLKW
MAX_FDS = 256
FUTEX_WAITS, FUTEX_LOCK_PI, FUTEX_COMMAND = (0, 9), 6, 0x7F
CONTENDED, OWNER_OFFSET, TID_MASK = 2, 8, 0x3FFFFFFF  # glibc's pthread_mutex_t
PATH_ARGUMENT = dict.fromkeys(("open", "stat", "lstat", "access", "statfs", "mkdir", "unlink"), 0)
PATH_ARGUMENT |= dict.fromkeys(("openat", "newfstatat", "statx", "mkdirat", "unlinkat"), 1)

Read = Callable[[int, int], bytes]  # of a process's memory, from an address and a size


def decode_syscall(
    raw: RawSyscall,
    architecture: str,
    read: Read,
    tids: Mapping[int, int] | None = None,
    spinning: bool = False,
) -> Syscall | None:
    """Work out what a syscall waits for, from its arguments and the memory that they point to.

    `tids` maps the thread ids that the process uses, in its own namespace, to ours."""
    if raw.number < 0 or not raw.arguments:
        return None
    name, arguments = syscall_name(architecture, raw.number), raw.arguments
    first = None if arguments[0] == UNKNOWN else _int(arguments[0])
    fds: tuple[int, ...] = (first,) if name in FD_FIRST and first is not None else ()
    timed, owner, child, path = name in SLEEPS or name == "restart_syscall", None, None, None
    if name in EPOLLS:
        timed = arguments[3] != 0 if name == "epoll_pwait2" else _int(arguments[3]) >= 0
    elif name in ("poll", "ppoll"):
        entries = read(arguments[0], 8 * min(arguments[1], MAX_FDS))
        fds = tuple(
            fd for (fd,) in struct.iter_unpack("i4x", entries[: len(entries) & ~7]) if fd >= 0
        )
        timed = _int(arguments[2]) >= 0 if name == "poll" else arguments[2] != 0
    elif name in ("select", "pselect6"):
        count = max(0, min(first or 0, 1024))
        sets = [int.from_bytes(read(at, (count + 7) // 8), "little") for at in arguments[1:3] if at]
        fds = tuple(fd for fd in range(count) if any(bits >> fd & 1 for bits in sets))
        timed = arguments[4] != 0
    elif name == "futex":
        timed, owner = arguments[3] != 0, (tids or {}).get(_futex_owner(arguments, read))
    elif name == "fcntl" and _int(arguments[1]) in LOCK_WAITS:
        name = "fcntl(F_SETLKW)"
    elif name in ("wait4", "waitid"):
        awaited = first if name == "wait4" else _int(arguments[1]) * (first == 1)
        child = awaited if awaited and awaited > 0 else None
    elif name in PATH_ARGUMENT:
        at = PATH_ARGUMENT[name]
        path = read(arguments[at], 1024).partition(b"\0")[0].decode(errors="replace")
        if at and first is not None and first >= 0 and not path.startswith("/"):
            fds, path = (first,), None  # relative to that descriptor, which tells the mount
    return Syscall(name, fds, timed, owner, child, None if spinning else path or None, spinning)


def _futex_owner(arguments: tuple[int, ...], read: Read) -> int:
    command, expected = arguments[1] & FUTEX_COMMAND, _int(arguments[2])
    if command == FUTEX_LOCK_PI:
        return int.from_bytes(read(arguments[0], 4), "little") & TID_MASK
    if command in FUTEX_WAITS and expected == CONTENDED:
        return int.from_bytes(read(arguments[0] + OWNER_OFFSET, 4), "little")
    # pthread_join waits for the word that holds the thread's id.
    return expected if command in FUTEX_WAITS else 0


def _int(word: int) -> int:
    return ctypes.c_int(word).value
