"""Which MPI functions a process has ever called.

Unless a file asks otherwise, the dynamic linker binds each function that it imports on the first
call. A function that is still unbound in every file that imports it has never been called.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

from hangscope.model.calls import meaning_of
from hangscope.model.mpi_names import is_profiler_library, mpi_function

from ....target.address_space import AddressSpace, Image
from ....target.elf import Import, imports_of
from ....target.recorder_stubs import RECORDER_NAME, binding_of
from ...known_layouts import Layouts

# The MPI library's own files, and those that are large and never call it.
_SKIPPED = ("libmpi", "mca_", "libmca_", "libopen-", "libc.", "libstdc++", "libtorch", "libcu")
_KINDS = ("collective", "send", "recv", "exchange", "window")
_STARTS = ("MPI_Start", "MPI_Startall")

# By an image's common address.
_mpi_imports: dict[int, list[Import]] = {}


@dataclass(frozen=True)
class Imports:
    """The MPI functions that a process imports, and which it has called.

    A profiler imports everything, and only passes the program's calls on.
    """

    possible: frozenset[str]  # imported, and not known never to have been called
    _unbound: frozenset[str]
    _bound_lazily: frozenset[str]

    def was_never_called(self, name: str) -> bool:
        return name in self._unbound and name not in self.possible

    @cached_property
    def has_collective_starts(self) -> bool:
        """Say whether the program has a nonblocking collective, called or not, as far
        as is known."""
        return not self.possible or any(map(starts_collective, self.possible | self._unbound))

    @cached_property
    def only_start(self) -> str | None:
        """Return the only function with which the process can have started collectives, if there is
        just one.
        """
        starts = [name for name in self.possible if starts_collective(name)]
        return starts[0] if len(starts) == 1 and self._are_the_programs else None

    @cached_property
    def may_poll(self) -> bool:
        return any(meaning_of(name).polls for name in self.possible)

    @cached_property
    def may_have_windows(self) -> bool:
        names = self.possible | self._unbound
        return not self._are_the_programs or any(name.startswith("MPI_Win_") for name in names)

    @cached_property
    def _are_the_programs(self) -> bool:
        """Say whether the imports are the program's way into MPI, and not something like dlsym."""
        return not self.possible.isdisjoint(("MPI_Init", "MPI_Init_thread"))

    @cached_property
    def called(self) -> tuple[str, ...]:
        return _usable(self._bound_lazily)

    @cached_property
    def never_called(self) -> tuple[str, ...]:
        return _usable(self._unbound - self.possible)


def read_imports(space: AddressSpace) -> Imports:
    """Return one object for all the processes that have called the same functions."""
    possible: set[str] = set()
    unbound, bound_lazily = set(), set()
    recorder = next(iter(space.images_named(RECORDER_NAME)), None)
    for image in _callers_of_mpi(space):
        imports = _imports_from_mpi(space, image)
        if not recorder and not any(found.is_lazy for found in imports):
            possible |= _names_imported_by(image.common)  # mpi4py has hundreds, all bound at once
            continue
        for found in imports:
            name, pointer = mpi_function(found.name) or found.name, space.word(found.slot) or 0
            recorded = binding_of(space.target, recorder.path, pointer) if recorder else None
            # Until it is bound, a slot leads back to its own file's stub.
            if (recorded and not recorded.was_called) or (
                found.is_lazy and image.start <= pointer < image.end
            ):
                unbound.add(name)
            else:
                possible.add(name)
                if found.is_lazy or recorded:
                    bound_lazily.add(name)
    return _shared_imports(frozenset(possible), frozenset(unbound), frozenset(bound_lazily))


_shared_imports = cache(Imports)


@cache
def _names_imported_by(common: int) -> set[str]:
    return {mpi_function(found.name) or found.name for found in _mpi_imports[common]}


def preload_imports(space: AddressSpace, layouts: Layouts) -> None:
    """Take the imports of a process's files from what is known, which spares reading each."""

    def read_all() -> dict[int, list[Import]]:
        return {image.common: _imports_from_mpi(space, image) for image in _callers_of_mpi(space)}

    _mpi_imports.update(layouts.get("the program's imports", dict[int, list[Import]], read_all))


def _callers_of_mpi(space: AddressSpace) -> Iterator[Image]:
    for image in space.images:
        if _may_call_mpi(image.path):
            yield image


@cache
def _may_call_mpi(path: str) -> bool:
    return not os.path.basename(path).startswith(_SKIPPED) and not is_profiler_library(path)


def _imports_from_mpi(space: AddressSpace, image: Image) -> list[Import]:
    if image.common not in _mpi_imports:
        found = imports_of(space.read, image.common, image.start, (b"MPI_", b"mpi_"))
        _mpi_imports[image.common] = [one for one in found if mpi_function(one.name)]
    return _mpi_imports[image.common]


def starts_collective(name: str | None) -> bool:
    return meaning_of(meaning_of(name).blocking_form).is_collective


def _usable(names: frozenset[str]) -> tuple[str, ...]:
    """Return the names that a diagnosis can use."""

    def tells(name: str) -> bool:
        meaning = meaning_of(name)
        return bool(meaning.blocking_form) or name in _STARTS or meaning.kind in _KINDS

    return tuple(sorted(filter(tells, names)))
