"""What a runtime's reader offers to the node's sampler. Each part is optional."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from threading import Event
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:  # drgn belongs in the worker alone
    from pathlib import Path

    from hangscope.model.capture import Library, Node, Process, Stack, Thread
    from hangscope.model.recording.tables import Tables

    from ..stacks.unwind import RawFrame
    from ..target.address_space import AddressSpace
    from ..target.interface import Mapping, OpenFile, Snapshot
    from ..worker_results import CallReading
    from .answers import Answers


class CallBoundary(NamedTuple):
    """Where a stack enters a runtime. Both indices are 0 where no frame lies outside it."""

    name: str | None
    caller: int  # the first frame outside the library
    user: int  # the first frame outside its language bindings too
    is_wrapped: bool = False  # `name` is a profiler's wrapper, which may have made another call


class ThreadInCall(NamedTuple):
    boundary: CallBoundary
    frames: list[RawFrame]
    snapshot: Snapshot


class CallReader(Protocol):
    """Lives in the worker process, and may keep what it learns from one rank for the next."""

    def find_call(
        self, space: AddressSpace, frames: list[RawFrame], named: list[Stack]
    ) -> CallBoundary | None:
        """The call that a stack is in. `named` has each frame's names, inlined calls first."""

    def read_calls(
        self, space: AddressSpace, threads: dict[int, ThreadInCall], ranks: Sequence[int]
    ) -> dict[int, CallReading]:
        """The arguments of the calls that `find_call` found, which may be none, by thread.

        `ranks` are those on this node, this process's first.
        """

    def polled_in_loop(self, space: AddressSpace, frames: list[RawFrame]) -> str | None:
        """The call that polls in a small loop around the program's innermost frame."""


class InterpreterReader(Protocol):
    """Reads interpreted stacks in the collector's own process, beside the worker."""

    def runs_in(self, mappings: Sequence[Mapping]) -> bool: ...

    def read_threads(self, pid: int) -> Any:
        """Called from a pool of threads, under a deadline. The result goes to `record`."""

    def sample_main_thread(self, pid: int, interval: float, stopped: Event) -> list[Stack]:
        """The main thread's stacks in the order of time, until `stopped` is set. Raises OSError."""

    def record(self, process: Process, threads: Any, tables: Tables) -> None: ...

    def record_failure(self, process: Process, error: Exception, tables: Tables) -> None: ...

    def polled_in_loop(self, process: Process, node: Node) -> str | None:
        """The call that polls in a small loop around the main thread's line. It may block."""


class LibraryQuestion(NamedTuple):
    """What a Python library is asked, in the emulated copy of a process's interpreter."""

    subject: str  # in words, for the gap that a failure leaves
    source: Path  # of the code that runs there, after python/object_question.py
    function: str
    answer_type: Any  # to which the function's literals are converted
    applies: Callable[[Process, Node], bool]
    record: Callable[[Process, Node, Any], None]  # given None, it forgets an outdated answer
    is_needed_at_work: bool = False  # and not only of a process that waits


def stacks_of(thread: Thread, node: Node) -> tuple[Stack, Stack]:
    """Return a thread's native and Python stacks, each empty if it was not read."""
    native, python = (
        () if at is None else node.stacks[at] for at in (thread.stack, thread.python_stack)
    )
    return native, python


@dataclass(frozen=True)
class Runtime:
    name: str
    # The communication library in a process, from its code mappings. It needs no leave to trace.
    find_library: Callable[[Sequence[Mapping], OpenFile], Library | None] | None = None
    # Called once, in the worker, so it may import what is slow to load.
    call_reader: Callable[[], CallReader] | None = None
    interpreter: InterpreterReader | None = None
    # Adds to a process's calls what its interpreted source says of them. It may block.
    read_source: Callable[[Process, Node], None] | None = None
    # Puts its part of what a process's interpreter answered into the capture.
    record_answers: Callable[[Process, Answers, Tables], None] | None = None
    question: LibraryQuestion | None = None
    # Reads what belongs to the whole node, such as its GPUs, after the last sample.
    read_node: Callable[[Tables], None] | None = None
