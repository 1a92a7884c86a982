"""Small loops that poll. One that also sleeps is hardly ever caught inside MPI."""

from hangscope.model.calls import meaning_of
from hangscope.model.mpi_names import is_binding_library, is_core_library, mpi_function

from ....arch.analysis import Decoder
from ....stacks.symbols import binary_of, symbol_at
from ....stacks.unwind import RawFrame
from ....target.address_space import AddressSpace

MAX_LOOP_BYTES = 192
MAX_CALLS = 4
MAX_FRAMES = 6


def polled_in_loop(space: AddressSpace, decoder: Decoder, frames: list[RawFrame]) -> str | None:
    """Return the MPI_Test or MPI_Iprobe in the smallest loop around the program's
    innermost frame."""
    candidates = _outside_mpi(frames)[:MAX_FRAMES]
    own = (f for f in candidates if f.image and not binary_of(space, f.image).is_runtime)
    frame = next(own, None)
    if not frame:
        return None
    for calls in decoder.calls_in_loops(frame.pc, MAX_LOOP_BYTES):
        if len(calls) > MAX_CALLS:
            continue
        for return_address in calls:
            symbol = symbol_at(space, space.called_address(return_address) or 0)
            name = mpi_function(symbol.name) if symbol else None
            if meaning_of(name).polls:
                return name
    return None


def _outside_mpi(frames: list[RawFrame]) -> list[RawFrame]:
    """Return the frames outside the library.

    A sample can catch the thread in the very call that it polls with.
    """
    paths = [frame.image.path if frame.image else None for frame in frames]
    in_mpi = [
        at for at, path in enumerate(paths) if is_core_library(path) or is_binding_library(path)
    ]
    return frames[max(in_mpi, default=-1) + 1 :]
