"""Finding the MPI call in a stack, on any CPU, and reading it where the CPU allows."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from hangscope.model.calls import meaning_of
from hangscope.model.capture import Stack
from hangscope.model.mpi_names import (
    is_binding_library,
    is_core_library,
    library_entry,
    mpi_entry,
    mpi_function,
)
from hangscope.model.verbose import log

from ...stacks.arguments import analyses_of
from ...stacks.symbols import binary_of
from ...stacks.unwind import RawFrame
from ...target.address_space import AddressSpace
from ...worker_results import CallReading
from ..interface import CallBoundary, ThreadInCall
from .program.loops import polled_in_loop

if TYPE_CHECKING:
    from .rank import RankReader


class MpiReader:
    """Reads the MPI calls of a node's ranks, through the interface CallReader."""

    @cached_property
    def _rank_reader(self) -> "RankReader":
        from .rank import RankReader  # unicorn is not installed for every CPU

        return RankReader()

    def find_call(
        self, space: AddressSpace, frames: list[RawFrame], named: list[Stack]
    ) -> CallBoundary | None:
        outermost = [names[-1] for names in named]
        name, entry = library_entry(outermost)
        if entry is None:
            return None
        wrapped, wrapper = mpi_entry(outermost)
        caller, user = entry + 1, (wrapper or 0) + 1
        if user == len(frames):
            return CallBoundary(wrapped, 0, 0)
        while user + 1 < len(frames) and is_binding_library(outermost[user].module):
            user += 1
        if wrapper != entry:
            return CallBoundary(wrapped, caller, user, is_wrapped=True)
        return CallBoundary(_name_at_call_site(space, frames[caller]) or name, caller, user)

    def read_calls(
        self, space: AddressSpace, threads: dict[int, ThreadInCall], ranks: Sequence[int]
    ) -> dict[int, CallReading]:
        if not space.architecture.reads_calls:
            return {}
        if any(meaning_of(t.boundary.name).kind == "startup" for t in threads.values()):
            log.debug("asking the library nothing, since it is starting")
            return {}
        return self._rank_reader.read(space, threads, ranks)

    def polled_in_loop(self, space: AddressSpace, frames: list[RawFrame]) -> str | None:
        analyses = analyses_of(space)
        return polled_in_loop(space, analyses.decoder, frames) if analyses else None


def _name_at_call_site(space: AddressSpace, caller: RawFrame) -> str | None:
    """Return the MPI function that a frame called.

    A tail jump can hide the entry's frame, but the call instruction still names it.
    """
    target = space.called_address(caller.pc)
    image = space.image_at(target) if target else None
    if not target or not image:
        return None
    symbol = binary_of(space, image).symbol_at(target)
    is_mpi = is_core_library(image.path) or is_binding_library(image.path)
    return mpi_function(symbol.name) if symbol and is_mpi else None
