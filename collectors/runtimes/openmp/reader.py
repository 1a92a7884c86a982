"""Which construct a thread waits at."""

import os
import re
from collections.abc import Sequence

from hangscope.model.capture import Stack
from hangscope.model.frames.openmp_names import is_openmp_library, openmp_wait

from ...stacks.symbols import symbol_at
from ...stacks.unwind import RawFrame
from ...target.address_space import AddressSpace
from ...worker_results import CallReading
from ..interface import CallBoundary, ThreadInCall

_C_LIBRARY = re.compile(r"\[vdso\]|lib(c|pthread)[.-]")


class OpenMpReader:
    """See CallReader. A worker with no frame of the program's is idle, and in no call."""

    def find_call(
        self, space: AddressSpace, frames: list[RawFrame], named: list[Stack]
    ) -> CallBoundary | None:
        paths = [frame.image.path if frame.image else "" for frame in frames]
        in_runtime = [is_openmp_library(path) for path in paths]
        in_libc = [bool(_C_LIBRARY.match(os.path.basename(path))) for path in paths]
        outside = (at for at in range(len(frames)) if not in_runtime[at] and not in_libc[at])
        caller = next(outside, 0)
        if not caller or not in_runtime[caller - 1]:
            return None
        # The entry often ends in a jump, and then only the call instruction names it.
        called = symbol_at(space, space.called_address(frames[caller].pc) or 0)
        name = openmp_wait(called.name if called else None)
        name = name or openmp_wait(named[caller - 1][-1].function)
        return CallBoundary(name, caller, caller) if name else None

    def read_calls(
        self, space: AddressSpace, threads: dict[int, ThreadInCall], ranks: Sequence[int]
    ) -> dict[int, CallReading]:
        return {}

    def polled_in_loop(self, space: AddressSpace, frames: list[RawFrame]) -> str | None:
        return None
