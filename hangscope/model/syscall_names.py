"""Names of the syscalls in which a rank can wait or spin."""

# Name, then its number on x86-64 and on aarch64.
_TABLE = """
read 0 63, write 1 64, open 2 -, close 3 57, stat 4 -, fstat 5 80, lstat 6 -, poll 7 -,
lseek 8 62, mmap 9 222, munmap 11 215, ioctl 16 29, pread64 17 67, pwrite64 18 68, readv 19 65,
writev 20 66, access 21 -, select 23 -, sched_yield 24 124, msync 26 227, pause 34 -,
nanosleep 35 101, getpid 39 172, sendfile 40 71, connect 42 203, accept 43 202, sendto 44 206,
recvfrom 45 207, sendmsg 46 211, recvmsg 47 212, clone 56 220, vfork 58 -, execve 59 221,
wait4 61 260, semop 65 193, msgsnd 69 189, msgrcv 70 188, fcntl 72 25, flock 73 32, fsync 74 82,
fdatasync 75 83, ftruncate 77 46, rename 82 -, mkdir 83 -, unlink 87 -, getrusage 98 165,
rt_sigtimedwait 128 137, rt_sigsuspend 130 133, statfs 137 43, sync 162 81, futex 202 98,
io_getevents 208 4, getdents64 217 61, restart_syscall 219 128, semtimedop 220 192,
clock_gettime 228 113, clock_nanosleep 230 115, exit_group 231 94, epoll_wait 232 -,
waitid 247 95, openat 257 56, mkdirat 258 34, newfstatat 262 79, unlinkat 263 35,
pselect6 270 72, ppoll 271 73, splice 275 76, epoll_pwait 281 22, fallocate 285 47,
accept4 288 242, preadv 295 69, pwritev 296 70, recvmmsg 299 243, process_vm_readv 310 270,
process_vm_writev 311 271, statx 332 291, io_uring_enter 426 426, clone3 435 435,
epoll_pwait2 441 441
"""
_ROWS = [row.split() for row in _TABLE.split(",")]
_NAMES = {
    architecture: {int(row[column]): row[0] for row in _ROWS if row[column] != "-"}
    for column, architecture in enumerate(("x86_64", "aarch64"), start=1)
}

READS = {"read", "readv", "pread64", "preadv", "recvfrom", "recvmsg", "recvmmsg"}
WRITES = {"write", "writev", "pwrite64", "pwritev", "sendto", "sendmsg", "sendfile"}
EPOLLS = {"epoll_wait", "epoll_pwait", "epoll_pwait2"}
POLLS = {"poll", "ppoll", "select", "pselect6"}
SLEEPS = {"nanosleep", "clock_nanosleep"}
COPIES_BETWEEN_PROCESSES = {"process_vm_readv", "process_vm_writev"}
CHILD_WAITS = {"wait4", "waitid"}
FD_FIRST = (
    READS
    | WRITES
    | EPOLLS
    | {"accept", "accept4", "close", "connect", "fallocate", "fcntl", "fdatasync", "flock"}
    | {"fstat", "fsync", "ftruncate", "getdents64", "ioctl"}
)


def syscall_name(architecture: str, number: int) -> str:
    return _NAMES.get(architecture, {}).get(number, f"syscall {number}")
