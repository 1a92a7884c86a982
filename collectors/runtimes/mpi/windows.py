"""A rank's open epochs on its one-sided windows. Only its own library knows them."""

from collections.abc import Container

from msgspec.structs import replace

from hangscope.model.capture import Window
from hangscope.model.verbose import Attempt

from ...target.emulator import EmulationError, OutOfStepsError, UnsupportedInstructionError
from .communicators import Communicators, Resolved
from .library import RankLibrary
from .pools import Pools

MAX_WINDOWS = 8
MAX_TARGETS = 256
WAITING_STEPS = 4000  # a call fetches its group at once, and then waits
MPICH_KIND_BITS, MPICH_GROUP = 0xBC000000, 0x88000000


def read_windows(
    library: RankLibrary, communicators: Communicators, pools: Pools, used: Container[str]
) -> dict[int, Window]:
    """Return the rank's windows by handle.

    `used` are the functions that it may have called. Raises EmulationError.
    """
    windows = {}
    for handle in _open_windows(library, pools):
        with Attempt("read a window", EmulationError):
            if on := communicators.of_group(library.ask_group("Win_get_group", handle)):
                window = Window(communicators.index(on))
                if "MPI_Win_lock" in used:
                    window = replace(window, locked=_locked_targets(library, handle, on))
                if "MPI_Win_post" in used:
                    window = replace(window, posted=_group_read_by(library, "Win_test", handle))
                if "MPI_Win_start" in used:
                    window = replace(
                        window, started=_group_read_by(library, "Win_complete", handle)
                    )
                windows[handle] = window
    return windows


def _open_windows(library: RankLibrary, pools: Pools) -> list[int]:
    if not library.is_open_mpi:
        return [library.handle_at(address) for address in pools.in_use(library, "Win")]

    def ask() -> list[int]:
        handles = (library.result("Win_f2c", index) for index in range(1, MAX_WINDOWS + 1))
        return [handle for handle in handles if handle]

    return pools.made_in_open_mpi(library, "Win", ask)


def _copy_that_survives_errors(library: RankLibrary, window: int) -> RankLibrary:
    copy = library.fresh()
    copy.call("Win_set_errhandler", window, copy.abi.errors_return)
    return copy


def _locked_targets(library: RankLibrary, window: int, on: Resolved) -> tuple[int, ...] | None:
    """Return the locked targets, found by unlocking each in a copy.

    Without a lock, that is an error at once; with one, it succeeds or goes on to wait for the
    target.
    """
    with Attempt("tell which locks it holds on a window", EmulationError):
        copy, locked = _copy_that_survives_errors(library, window), []
        for target, rank in enumerate(on.peers[:MAX_TARGETS]):
            try:
                if copy.succeeds("Win_unlock", target, window):
                    locked.append(rank)
            except (OutOfStepsError, UnsupportedInstructionError):
                locked.append(rank)
                copy = _copy_that_survives_errors(library, window)
            except EmulationError:  # as in the MPICH family, where it has locked only other targets
                copy = _copy_that_survives_errors(library, window)
        # Nobody locks them all one by one, so the library failed in some other way.
        return None if len(locked) == len(on.peers) > 2 else tuple(sorted(locked))
    return None


def _group_read_by(library: RankLibrary, function: str, window: int) -> tuple[int, ...] | None:
    """Return the first group that a call which would end an epoch fetches a pointer to."""
    with Attempt(f"find the group that MPI_{function} would use", EmulationError):
        copy = _copy_that_survives_errors(library, window)
        # In Open MPI every group begins with the same pointer to its class.
        group_class = copy.emulator.word(copy.ask_group("Comm_group", copy.abi.world))
        own_group = copy.ask_group("Win_get_group", window)
        found: list[int] = []

        def on_read(address: int, size: int) -> None:
            pointer = copy.space.word(address) if size == 8 and not found else None
            if not pointer or (copy.handle_at(pointer) == own_group and not copy.is_open_mpi):
                return
            if copy.is_open_mpi:
                is_group = copy.space.word(pointer) == group_class
            else:
                is_group = copy.number_at(pointer) & MPICH_KIND_BITS == MPICH_GROUP
            if is_group:
                found.append(pointer)
                copy.emulator.stop()

        with copy.emulator.watching(on_read):
            copy.result(function, window, copy.out, steps=WAITING_STEPS)
        if found:
            return tuple(sorted(library.world_ranks(library.handle_at(found[0]))))
    return None
