"""What the worker process hands back."""

from typing import NamedTuple

from hangscope.model.capture import Call, Communicator, MpiState, Stack, Syscall


class Fingerprint(NamedTuple):
    """The state of the code that called MPI, which a loop's counter changes."""

    checksum: int
    registers: dict[str, int]  # a sleeping thread shows only those that were saved

    def differs_from(self, other: "Fingerprint") -> bool:
        return self.checksum != other.checksum or any(
            other.registers.get(name, value) != value for name, value in self.registers.items()
        )


class ReturnSlot(NamedTuple):
    """Where an MPI call's return address lies. It is overwritten if the call ever ends."""

    address: int
    expected: bytes


class ThreadSample(NamedTuple):
    stack: Stack = ()
    syscall: Syscall | None = None
    call_name: str | None = None
    fingerprint: Fingerprint | None = None
    return_slot: ReturnSlot | None = None
    without_registers: str | None = None  # why only the outer frames of a running thread are known
    new_share: float | None = None  # of a burst of samples, those in which a register was new
    own_state: Fingerprint | None = None  # of the program's frames, while it runs in a library
    sleeps_in_callback: bool = False  # a library has called it through a pointer
    is_in_spin_loop: bool = False
    only_reports: bool = False
    polled_path: str | None = None
    failure: str | None = None
    without_lines: frozenset[str] = frozenset()  # files whose debug info is too large


class CallReading(NamedTuple):
    call: Call | None  # its communicators are indices into the next
    communicators: tuple[Communicator, ...] = ()
    world_size: int | None = None
    thread_multiple: bool | None = None
    holds_window_lock: bool = False
    mpi_state: MpiState | None = None
    stacks: tuple[Stack, ...] = ()  # of the calls in that state's history
