"""Whether a rank holds a lock on a one-sided window. Only its own library knows."""

import contextlib

from ...target.emulator import EmulationError, OutOfStepsError
from .library import RankLibrary

MAX_WINDOWS = 8
MAX_TARGETS = 256
_MPICH_FIRST_WINDOW, _MPICH_ERRORS_RETURN = 0xA0000000, 0x54000001


def open_windows(library: RankLibrary) -> list[int]:
    if library.abi.handle_size == 8:
        handles = (library.result("Win_f2c", index) for index in range(1, MAX_WINDOWS + 1))
        return [handle for handle in handles if handle]
    found = []
    with contextlib.suppress(EmulationError):
        for handle in range(_MPICH_FIRST_WINDOW, _MPICH_FIRST_WINDOW + MAX_WINDOWS):
            library.ask_handle("Win_get_group", handle)  # which fails for one that was never made
            found.append(handle)
    return found


def holds_lock(library: RankLibrary) -> bool:
    """Unlocks each target in the copy. Without a lock, that is an error at once; with one, it
    succeeds or goes on to wait for the target."""
    errors_return = library.object_named("ompi_mpi_errors_return") or _MPICH_ERRORS_RETURN
    for window in open_windows(library):
        library.call("Win_set_errhandler", window, errors_return)
        size = library.ask("Group_size", library.ask_handle("Win_get_group", window))
        for target in range(min(size, MAX_TARGETS)):
            try:
                if not (library.result("Win_unlock", target, window) or 0) & 0xFFFFFFFF:
                    return True
            except OutOfStepsError:
                return True
    return False
