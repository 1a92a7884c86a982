"""Telling a thread that waits inside MPI from one that works there.

Both can stay in one call for as long as we watch, with no message passing. So waiting needs a
positive sign: the library's progress loop, or a sleep in the kernel until something happens.
"""

import os
import re
from functools import cache

from hangscope.model.capture import Frame, Stack, Syscall
from hangscope.model.frames.openmp_names import is_openmp_library
from hangscope.model.frames.shmem_names import is_waiting_in_shmem
from hangscope.model.mpi_names import is_binding_library, is_core_library, mpi_entry
from hangscope.model.syscall_names import EPOLLS, POLLS, SLEEPS

_NETWORK_LIBRARY = re.compile(
    r"lib(uc[pst]\w*|fabric|\w+-fi|ibverbs|rdmacm|mlx\d|efa|cxi|psm\w*|pmi\w*|event\w*)[.-]"
)
_OTHER_SUPPORT_LIBRARY = re.compile(r"mca_|lib(open-\w+|mca_\w+|uc[cm]\w*|hcoll|xpmem|pals)[.-]")
_C_LIBRARY = re.compile(r"\[vdso\]|ld-|lib(c|pthread|rt)[.-]")
_PROGRESS_LOOP = re.compile(
    r"progress|wait|poll|yield|cq_read|probe|(?<!b)lock|barrier|SHMGR_Release", re.IGNORECASE
)
# Open MPI receives by calling opal_progress from these, and is often caught between two calls.
_RECEIVE_LOOP = re.compile(r"mca_pml_\w+_(m?recv|send)$")
_DATA_WORK = re.compile(
    r"opal_(convertor_(un)?pack|datatype_copy|generic_simple_|(un)?pack_)|ompi_datatype_sndrcv"
    r"|ompi_op_\w*[23]buff|MPIR_(Localcopy|Typerep_(un)?pack|Segment_|Reduce_local)|yaksa_i?(un)?pack"
)
_WAITING_SYSCALLS = {*EPOLLS, *POLLS, *SLEEPS, "sched_yield", "futex", "restart_syscall"}
_WAITING_SYSCALLS |= {"read", "recvfrom", "recvmsg", "accept", "accept4"}


@cache
def is_support_library(path: str | None) -> bool:
    """Return whether a file is a plug-in, or a network or launch library, that MPI loads."""
    name = os.path.basename(path or "")
    return bool(_NETWORK_LIBRARY.match(name) or _OTHER_SUPPORT_LIBRARY.match(name))


def is_data_work(frame: Frame) -> bool:
    """Return whether the frame copies, packs or reduces the user's data."""
    return bool(_DATA_WORK.match(frame.function or ""))


def shows_waiting(stack: Stack, syscall: Syscall | None) -> bool:
    """Return whether one sample of a thread in MPI catches it waiting.

    The innermost sign decides."""
    if is_waiting_in_shmem(stack):
        return True
    _, entry = mpi_entry(stack)
    if entry is None:
        # An OpenMP runtime's tasks would lie on top of it, so one that is innermost is waiting.
        modules = (frame.module for frame in stack if not _C_LIBRARY.match(_name_of(frame)))
        return is_openmp_library(next(modules, None))
    waits_in_kernel = syscall is not None and syscall.name in _WAITING_SYSCALLS
    # A stripped C library has no name for memcpy, which a progress loop can call for long.
    if not waits_in_kernel and not stack[0].function and _C_LIBRARY.match(_name_of(stack[0])):
        return False
    for frame in stack[: entry + 1]:
        if _C_LIBRARY.match(_name_of(frame)):
            continue
        if is_data_work(frame) or _is_foreign(frame, stack[entry]):
            return False
        is_entry = frame is stack[entry]
        if waits_in_kernel or (not is_entry and _is_in_progress_loop(frame)):
            return True
    return False


def _is_in_progress_loop(frame: Frame) -> bool:
    function = frame.function or ""
    is_named = _PROGRESS_LOOP.search(function) or _RECEIVE_LOOP.match(function)
    return bool(is_named or _NETWORK_LIBRARY.match(_name_of(frame)))


def _is_foreign(frame: Frame, entry: Frame) -> bool:
    """Return whether MPI has called code that is not its own, such as a user's operator."""
    module = frame.module
    is_known = is_core_library(module) or is_binding_library(module) or is_support_library(module)
    return not (is_known or module == entry.module)


def _name_of(frame: Frame) -> str:
    return os.path.basename(frame.module or "")
