"""The function of MPI's C interface through which a thread entered the library."""

from typing import NamedTuple

from hangscope.model.mpi_names import is_binding_library, is_core_library, mpi_function
from hangscope.model.verbose import log

from ....stacks.arguments import UNCHANGED, Analyses, Arguments, Passing, analyses_of
from ....stacks.symbols import symbol_at
from ....target.address_space import AddressSpace
from ...interface import ThreadInCall


class Entry(NamedTuple):
    name: str
    arguments: Arguments
    count_size: int  # in bytes; MPI_Send_c and its like take larger counts


def find_entry(space: AddressSpace, thread: ThreadInCall) -> Entry | None:
    """Return the MPI function that the thread entered, or None if the stack does not show it."""
    analyses = analyses_of(space)
    if not analyses:
        return None
    routes = _routes(space, analyses, thread)
    symbols = {address: symbol for address in routes if (symbol := _c_symbol(space, address))}
    names = {mpi_function(symbol) for symbol in symbols.values()}
    if len(names) != 1 or not (name := names.pop()):
        log.debug("no arguments of %s: its C function was not found", thread.boundary.name)
        return None
    address, symbol = next(iter(symbols.items()))
    arguments = Arguments(
        analyses,
        thread.snapshot,
        thread.frames,
        thread.boundary.caller,
        address,
        routes[address],
        is_library=is_binding_library,
    )
    return Entry(name, arguments, count_size=8 if symbol.endswith("_c") else 4)


def _routes(space: AddressSpace, analyses: Analyses, thread: ThreadInCall) -> dict[int, Passing]:
    """Return the functions that may be the entry, and how the caller's arguments reach each."""
    frames, caller = thread.frames, thread.boundary.caller
    called = space.called_address(frames[caller].pc)
    outermost = space.function_at(frames[caller - 1].pc - 1)
    if not called:
        return {outermost: {}} if outermost else {}
    if _c_symbol(space, called):
        return {called: UNCHANGED}
    # The program's own function ended in a tail jump to MPI.
    return {
        address: passing
        for address, passing in analyses.tail_targets(called, False).items()
        if _c_symbol(space, address) and outermost in analyses.tail_targets(address, True)
    }


def _c_symbol(space: AddressSpace, address: int) -> str | None:
    """Return the name of the function of MPI's C interface that starts at an address."""
    image, symbol = space.image_at(address), symbol_at(space, address)
    if not image or not symbol or symbol.address != address:
        return None
    is_c = symbol.name.removeprefix("P").removesuffix("_c") == mpi_function(symbol.name)
    is_librarys = is_core_library(image.path) or symbol.name.startswith("P")
    return symbol.name if is_c and is_librarys else None
