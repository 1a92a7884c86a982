"""What one sample says of a thread: what it is doing, and where in the program."""

import re
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from hangscope.model.calls import meaning_of
from hangscope.model.capture import Activity, Frame, Stack
from hangscope.model.frames.device_calls import is_device_call
from hangscope.model.frames.openmp_names import is_openmp_library
from hangscope.model.frames.user_code import is_interpreter, is_system
from hangscope.model.mpi_activity import is_data_work, is_support_library, shows_waiting
from hangscope.model.mpi_names import is_binding_library, is_core_library, mpi_function
from hangscope.model.syscall_names import COPIES_BETWEEN_PROCESSES, READS, SLEEPS, WRITES

INNER_FRAMES = OUTER_FRAMES = 6
OUTSIDE_SYSCALLS = "syscall -1"
_FILE_CALLS = {"open", "openat", "close", "fsync", "fdatasync", "sync", "msync", "fallocate"}
_FILE_CALLS |= {"stat", "newfstatat", "statx", "rename", "unlink", "unlinkat", "ftruncate"}
_IO = READS | WRITES | _FILE_CALLS
_SELECTS = {"select", "pselect6"}  # with which Python sleeps, before 3.11
_TORCH_WAIT = re.compile(
    r"c10d::(\S*Work\w*::(wait|synchronize)|Reducer::(finalize_backward|sync_bucket)"
    r"|broadcast_coalesced)|gloo::\S*::wait(Recv|Send)"
)
_TORCH_DISTRIBUTED = "torch.distributed"


class Sighting(NamedTuple):
    activity: Activity
    call: str | None = None
    stack: Stack = ()  # the program's own frames
    is_at_syscall: bool = False


def sighting_of(stack: Stack, call: str | None, syscall: str | None, is_asleep: bool) -> Sighting:
    if not call and any(_TORCH_WAIT.search(frame.function or "") for frame in stack):
        call = _TORCH_DISTRIBUTED
    if call and _waits_for_ranks(stack, call, syscall):
        return Sighting("waiting", call, program_frames(stack), bool(syscall))
    is_local = meaning_of(call).kind in ("local", "team")
    activity = _activity_outside_waits(syscall, is_asleep)
    return Sighting(activity, None if is_local else call, program_frames(stack), bool(syscall))


def program_frames(stack: Stack) -> Stack:
    """Returns the frames outside the system and the runtimes, without their addresses.

    Under an interpreter only the library function that it called says anything."""
    inside = tuple(takewhile(lambda frame: not is_interpreter(frame), stack))
    frames = [replace(frame, offset=None) for frame in inside if not _is_runtime(frame)]
    return ends_of(tuple(frames if len(inside) == len(stack) else frames[-1:]))


def ends_of(stack: Stack) -> Stack:
    """Returns a stack without its middle, if it is deep."""
    if len(stack) <= INNER_FRAMES + OUTER_FRAMES:
        return stack
    return (*stack[:INNER_FRAMES], Frame("..."), *stack[-OUTER_FRAMES:])


def _waits_for_ranks(stack: Stack, call: str, syscall: str | None) -> bool:
    # With NCCL, a rank waits for the others by waiting for its own GPU.
    if call == _TORCH_DISTRIBUTED or is_device_call(call):
        return True
    meaning = meaning_of(call)
    if meaning.file_io:
        return syscall not in _IO and shows_waiting(stack, None)
    moves_data = syscall in COPIES_BETWEEN_PROCESSES or any(map(is_data_work, stack))
    # The library's own effort differs between ranks that have the same work.
    is_communication = meaning.manages_request or meaning.kind not in ("local", "team", "other")
    return is_communication and not moves_data


def _activity_outside_waits(syscall: str | None, is_asleep: bool) -> Activity:
    if syscall in _IO:
        return "io"
    if not is_asleep:
        return "computing"
    if syscall == OUTSIDE_SYSCALLS:
        return "paging"
    return "sleeping" if syscall in SLEEPS | _SELECTS else "blocked"


def _is_runtime(frame: Frame) -> bool:
    module = frame.module
    return (
        is_system(frame)
        or is_core_library(module)
        or is_binding_library(module)
        or is_support_library(module)
        or is_openmp_library(module)
        or (not frame.file and mpi_function(frame.function) is not None)
    )
