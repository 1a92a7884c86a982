"""What the code around a call says of it: whether it loops, and which calls came before."""

import os
import re
from collections.abc import Callable

from hangscope.model.calls import meaning_of
from hangscope.model.mpi_names import mpi_function

from ....arch.analysis import ENTRY_SP, Value
from ....stacks.arguments import analyses_of
from ....stacks.call_graph import import_names
from ....stacks.symbols import binary_of
from ....target.address_space import AddressSpace
from ....words import to_signed
from ...interface import ThreadInCall
from .imports import Imports, starts_collective

MAX_FRAMES = 8
MAX_CALLS = 400  # in one function
FORTRAN_HANDLE_SIZE = 4
_NEVER_RETURNS = re.compile(
    r"_?exit|abort|__(stack_chk|assert)_fail|__cxa_(re)?throw|_Unwind_Resume|MPI_Abort"
    r"|_gfortran_(\w*stop|\w*error|exit|abort)\w*|for_stop\w*"
)


class CallSites:
    """Examines the machine code around one thread's call.

    A call site is known by its return address.
    """

    def __init__(self, space: AddressSpace, thread: ThreadInCall, imports: Imports) -> None:
        self._space, self._imports = space, imports
        self._analyses = analyses_of(space)
        boundary = thread.boundary
        bindings = thread.frames[boundary.caller : boundary.user]
        paths = [frame.image.path for frame in bindings if frame.image]
        is_python = any(os.path.basename(path).startswith("MPI.") for path in paths)
        self._frames = [] if is_python else thread.frames[boundary.user :]
        self._name = boundary.name

    def in_loop(self) -> bool | None:
        """Say whether the call, or one that led to it, lies in a loop.

        None where that is not known.
        """
        for frame in self._frames[:MAX_FRAMES]:
            if not frame.image or frame.exact:
                return None
            if binary_of(self._space, frame.image).is_runtime:
                return False
            earlier = self._calls_before(frame.pc)
            if frame.pc in earlier:
                return True
            if len(earlier) >= MAX_CALLS:
                return None
        return None

    def follows_wildcard(self, any_source: int) -> bool:
        """Say whether a receive from MPI_ANY_SOURCE can come before the call, in its function."""
        for site in self._calls_before(self._frames[0].pc) if self._frames else ():
            name = self._mpi_call_at(site)
            if name in ("MPI_Recv", "MPI_Irecv") and self._constant(site, 3) == any_source:
                return True
        return False

    def start_of(self, position: int, place: int, size: int) -> tuple[str | None, int | None]:
        """Return the name of the call that started a collective, and its root in its communicator.

        The request lies at `place` in the array, of handles of `size` bytes, that is this call's
        argument at `position`.
        """
        sites = self._starting_sites(position, place, size)
        if not sites:
            return self._imports.only_start, None
        names = {self._mpi_call_at(site) for site in sites}
        if len(names) > 1:
            return None, None
        name = names.pop()
        places = meaning_of(meaning_of(name).blocking_form).arguments
        if not places or places.root is None:
            return name, None
        roots = {self._constant(site, places.root) for site in sites}
        return name, roots.pop() if len(roots) == 1 else None

    def _starting_sites(self, position: int, place: int, size: int) -> set[int]:
        """Return the call sites that can be the last to fill in the request, or none unless all can
        be seen.
        """
        if not self._frames or self._mpi_call_at(self._frames[0].pc) != self._name:
            return set()
        here = self._frames[0].pc
        array = self._passed(here).get(position)
        if not array or array.base not in (None, ENTRY_SP):
            return set()
        slot = (
            array.base,
            array.offset + place * (FORTRAN_HANDLE_SIZE if self._is_fortran else size),
        )

        def fills_slot(site: int) -> bool:
            request = self._request_of(site)
            return request is not None and request[:2] == slot

        earlier = self._calls_before(here, stop=fills_slot)
        starts = set()
        for site in earlier:
            name = self._mpi_call_at(site)
            if name and starts_collective(name):
                request = self._request_of(site)
                is_elsewhere = request and request.base in (None, ENTRY_SP) and request[:2] != slot
                if not is_elsewhere and not self._imports.was_never_called(name):
                    starts.add(site)
            elif not name and self._may_fill(site, array):
                return set()
        return starts if len(earlier) < MAX_CALLS else set()

    def _may_fill(self, site: int, array: Value) -> bool:
        """Say whether a call of another function than MPI's may have started the request."""
        if array.base is None:  # any of the program's own functions can reach a static variable
            callee = self._space.called_address(site)
            own = self._space.image_at(site)
            return callee is None or (
                self._space.image_at(callee) == own and not self._symbol(site)
            )
        return any(value[:2] == array[:2] for value in self._passed(site).values())

    def _request_of(self, site: int) -> Value | None:
        name = self._mpi_call_at(site)
        position = meaning_of(name).request_place if starts_collective(name) else None
        return None if position is None else self._passed(site).get(position)

    def _calls_before(self, start: int, stop: Callable[[int], bool] = lambda _: False) -> set[int]:
        """Return the calls of its function from which a path leads to `start`, not going past a
        `stop`.
        """
        found: set[int] = set()
        pending = [start]
        while self._analyses and pending and len(found) < MAX_CALLS:
            for site in self._analyses.decoder.previous_calls(pending.pop()) - found:
                if not _NEVER_RETURNS.fullmatch(self._symbol(site) or ""):
                    found.add(site)
                    if not stop(site):
                        pending.append(site)
        return found

    @property
    def _is_fortran(self) -> bool:
        return self._takes_references(self._frames[0].pc)

    def _takes_references(self, site: int) -> bool:
        return (self._symbol(site) or "").islower()

    def _constant(self, site: int, position: int) -> int | None:
        """Return an integer argument, if the code spells it out."""
        value = self._passed(site).get(position)
        if not value or value.base is not None:
            return None
        if not self._takes_references(site):
            return to_signed(value.offset, 4)
        address = self._space.real(value.offset)
        mappings = self._space.mappings_between(address, address + 1)
        is_fixed = mappings and "w" not in mappings[0].permissions
        return to_signed(self._space.word(address, 4) or 0, 4) if is_fixed else None

    def _passed(self, site: int) -> dict[int, Value]:
        function = self._space.function_at(site - 1)
        flow = self._analyses.flow(function, False) if self._analyses and function else None
        if not self._analyses or not flow or not flow.reaches(site, False):
            return {}
        state, _ = self._analyses.state_at(flow, site, False)
        return self._analyses.decoder.passed_arguments(state, is_call=True)

    def _mpi_call_at(self, site: int) -> str | None:
        return mpi_function(self._symbol(site))

    def _symbol(self, site: int) -> str | None:
        """Return the imported function that a call names, even if it has never been called."""
        image, slot = self._space.image_at(site), self._space.called_slot(site)
        return import_names(self._space, image).get(slot) if image and slot else None
