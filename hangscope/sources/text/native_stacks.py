"""Inferring from a printed stack its frames' libraries, its syscall, its MPI call and its rank."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache

from msgspec.structs import replace

from hangscope.model.calls import meaning_of
from hangscope.model.capture import MAX_RANKS, Call, Communicator, Frame, Operation, Stack, Syscall
from hangscope.model.mpi_names import mpi_entry, mpi_function
from hangscope.model.syscall_names import EPOLLS, POLLS, SLEEPS
from hangscope.sources.text.records import RANK_VARIABLE, SavedFrame, SavedProcess

PROGRAM, LIBC, LIBMPI = "(program)", "libc.so.6", "libmpi.so"
_MODULES_BY_FUNCTION = {
    LIBMPI: re.compile(r"MPI[RDCUL]\w*_|MPII_|ompi_|opal_|mca_|orte_"),
    "MPI.mpi4py.so": re.compile(r"__pyx_\w*mpi4py_3MPI_"),
    "libpmix.so": re.compile(r"(?i:pmix)_|event_base_loop|epoll_dispatch|poll_dispatch"),
    "libucp.so": re.compile(r"uc[pst]_"),
    "libfabric.so": re.compile(r"(ofi|fi|rxm|psmx?\d)_"),
    "libtorch_cpu.so": re.compile(r"(c10d?|at|torch|gloo)::"),
    "libgomp.so": re.compile(r"gomp_|GOMP_"),
    "python3": re.compile(r"_?Py[A-Z_]|pymain_|pyrun_|take_gil|(method|cfunction)_vectorcall"),
    LIBC: re.compile(
        r"_*(libc_|GI_|futex_|lll_|pthread_|new_sem|restore_rt|start$|start_thread|clone3?$|syscall$)"
    ),
}
_LIBC_SOURCE = re.compile(r"(^|/)(sysdeps|nptl|csu|libio|posix|stdlib|malloc)/")
_WRAPPER = re.compile(r"_*(?:GI_+)?(?:libc_)?(\w+?)(?:64|_nocancel)?")
_SYSCALLS = {name: name for name in (*POLLS, *EPOLLS, *SLEEPS, "read", "write", "flock", "accept")}
_SYSCALLS |= {"sleep": "nanosleep", "usleep": "nanosleep", "recv": "recvfrom", "connect": "connect"}
_SYSCALLS |= dict.fromkeys(("wait", "wait4", "waitpid"), "wait4") | {"pause": "pause"}
_FUTEX = re.compile(
    r"futex|lll_lock_wait|pthread_(cond|mutex_lock|\w*join)|sem_\w*wait|acquire_lock"
)
_ALGORITHM = re.compile(r"(?:(?:ompi|mca)_coll_[a-z]+|MPIR|MPIDI?)_([A-Za-z]+)")
_WORLD = re.compile(r"ompi_mpi_comm_world|^1140850688$|^0x44000000$")
_PEERS = ("source", "src", "dest", "dst")
_RANK_ARGUMENT = re.compile(r"--(?:global[-_])?rank[= ](\d{1,7})\b")
SYSCALL_DEPTH = 4


def with_modules(frames: list[SavedFrame]) -> Stack:
    """Give each frame a module. A debugger names none for a frame that has a source line."""
    return _with_modules(tuple(saved.frame for saved in frames))


def is_the_programs(frame: Frame) -> bool:
    is_library = "/site-packages/" in (frame.file or "") or "/lib/python3" in (frame.file or "")
    return frame.module in (PROGRAM, None) and not is_library


def rank_in_variables(process: SavedProcess) -> tuple[int, ...]:
    """Return the rank on the command line, or in the program's variables if they all agree."""
    told = set(_RANK_ARGUMENT.findall(" ".join(process.command)))
    frames = process.threads[0].frames if process.threads and not told else []
    for saved, frame in zip(frames, with_modules(frames), strict=True):
        if saved.values and is_the_programs(saved.frame if saved.is_python else frame):
            told |= {v for name, v in saved.values.items() if RANK_VARIABLE.fullmatch(name)}
    numbers = {int(text) for text in told if re.fullmatch("[0-9]{1,6}", text)}
    return tuple(numbers) if len(numbers) == 1 else ()


@lru_cache(maxsize=1 << 10)
def _with_modules(frames: Stack) -> Stack:
    stack = list(map(_with_module, frames))
    handlers = [at for at, frame in enumerate(stack) if frame.function == "__restore_rt"]
    after = handlers[-1] + 1 if handlers else 0
    if syscall_of(tuple(stack[:after])) and stack[after:]:
        stack[after] = replace(stack[after], interrupted=True)
    else:
        # A handler that is not blocked is the one that printed this, or that ended the process.
        stack[:after] = [Frame(module=LIBC)] * after
    _, entry = mpi_entry(stack)
    own_files = {frame.file for frame in stack[entry or 0 :] if frame.module == PROGRAM} - {None}
    for at, frame in enumerate(stack[: entry or 0]):
        if frame.module == PROGRAM and frame.file not in own_files:
            stack[at] = replace(frame, module=LIBMPI)
    return tuple(stack)


def syscall_of(stack: Stack) -> Syscall | None:
    """Tell the syscall from the names of the innermost frames. Its descriptors stay unknown."""
    for frame in stack[:SYSCALL_DEPTH]:
        function = frame.function or ""
        wrapper = _WRAPPER.fullmatch(function)
        if wrapper and (name := _SYSCALLS.get(wrapper[1])):
            return Syscall(name, timed=name in SLEEPS)
        if _FUTEX.search(function):
            return Syscall("futex")
    return None


def call_of(
    stack: Stack, frames: list[SavedFrame], index_of: Callable[[Communicator], int]
) -> Call | None:
    """Return the MPI call with its printed arguments. Ranks count only on MPI_COMM_WORLD."""
    name, entry = mpi_entry(stack)
    if not name or entry is None:
        return _collective_in_progress(stack)
    printed = (
        saved.values for saved in frames[: entry + 1] if mpi_function(saved.frame.function) == name
    )
    values: Mapping[str, str] = next(filter(None, printed), {})
    if not _WORLD.search(values.get("comm", "")):
        return Call(name)
    world, meaning = index_of(Communicator(context=0, name="MPI_COMM_WORLD")), meaning_of(name)
    if not meaning.names_one_message:
        return Call(name, world, root=_natural(values.get("root")))
    peer = next((values[key] for key in _PEERS if key in values), None)
    receives, tag = meaning.kind == "recv", values.get("tag")
    # A negative source is a wildcard: a receive from MPI_PROC_NULL would have returned.
    operation = Operation(
        "recv" if receives else "send",
        "any" if receives and peer in ("-1", "-2") else _natural(peer),
        "any" if receives and tag == "-1" else _natural(tag, 1 << 31),
        communicator=world,
    )
    return Call(name, world, operations=(operation,))


def _collective_in_progress(stack: Stack) -> Call | None:
    """Tell the call from the names of algorithms, where a stack ends inside the library."""
    algorithms = (_ALGORITHM.match(frame.function or "") for frame in reversed(stack))
    names = (f"MPI_{found[1].capitalize()}" for found in algorithms if found)
    return next((Call(name) for name in names if meaning_of(name).kind == "collective"), None)


def _natural(text: str | None, limit: int = MAX_RANKS) -> int | None:
    is_number = text is not None and re.fullmatch("[0-9]{1,10}", text) and int(text) < limit
    return int(text) if text and is_number else None


@lru_cache(maxsize=1 << 14)
def _with_module(frame: Frame) -> Frame:
    return replace(frame, module=_module_of(frame))


def _module_of(frame: Frame) -> str:
    function = frame.function or ""
    is_entry = meaning_of(mpi_function(function)).kind not in ("local", "other")
    # A library that is linked into the program has the program's name.
    if is_entry and not (frame.module and ".so" in frame.module):
        return LIBMPI
    if frame.module:
        return frame.module
    if _LIBC_SOURCE.search(frame.file or "") or (not frame.file and syscall_of((frame,))):
        return LIBC
    guessed = (module for module, names in _MODULES_BY_FUNCTION.items() if names.match(function))
    return next(guessed, PROGRAM if function else LIBC)
