"""Where a stack enters CUDA, HIP or NCCL. A wait there spins, so movement inside is no progress."""

import os
import re
from collections.abc import Sequence
from functools import lru_cache

from hangscope.model.capture import Frame

UNNAMED = "GPU driver"
NCCL_WORK = "WorkNCCL.wait"
_LIBRARY = re.compile(r"lib(cuda|cudart|amdhip64|hsa-runtime64|[nr]ccl)[.-]")
# With the prefix of NCCL's profiling alias, and the suffixes of CUDA's versions and streams.
_ENTRY = re.compile(r"(?:hip::|__|p(?=nccl))?((?:cuda|cu|hip|nccl)[A-Z][A-Za-z0-9]+)(?:_\w+)?")
# CUDA's runtime and NCCL are often linked into another file, where only these names count.
_BLOCKING = re.compile(
    r"(cuda|cu|hip)((Stream|Ctx|Device|Event)Synchronize|Memcpy\w*|LaunchKernel\w*|Free|Malloc)"
    r"|nccl(GroupEnd|Comm(InitRank\w*|Split|Destroy|Finalize|Abort)|All(Reduce|Gather)|Send|Recv)"
)
_RETURNS_AT_ONCE = re.compile(r"Query|Get[A-Z]|SetDevice|Peek")
_NCCL_WORK = re.compile(r"c10d::(ProcessGroupNCCL|nccl2)::WorkNCCL::(wait|synchronize\w*)")
_THREAD_START = re.compile(r"lib(c|pthread|stdc\+\+)[.-]")


def device_call(stack: Sequence[Frame]) -> tuple[str, int] | None:
    """Return the name of the outermost call that can wait for a GPU, and the index of its frame."""
    names = [_name_of(frame) for frame in stack]
    entry = next((at for at in reversed(range(len(stack))) if names[at]), None)
    if entry is None or all(_THREAD_START.match(_file_of(f)) for f in stack[entry + 1 :]):
        return None  # the library's own thread, or a stack that ends there
    name = names[entry] or UNNAMED
    return None if _RETURNS_AT_ONCE.search(name) else (name, entry)


@lru_cache(maxsize=1024)
def is_device_call(name: str | None) -> bool:
    return name in (UNNAMED, NCCL_WORK) or bool(_ENTRY.fullmatch(name or ""))


def _name_of(frame: Frame) -> str | None:
    function, is_inside = frame.function or "", _LIBRARY.match(_file_of(frame))
    entry = _ENTRY.fullmatch(function)
    if entry and (is_inside or _BLOCKING.fullmatch(entry[1])):
        return entry[1]
    if _NCCL_WORK.fullmatch(function):
        return NCCL_WORK
    return UNNAMED if is_inside else None


def _file_of(frame: Frame) -> str:
    return os.path.basename(frame.module or "")
