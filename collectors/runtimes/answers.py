"""What a process's interpreter is asked, and what it answers. These cross from the worker."""

from contextlib import closing
from typing import Literal, NamedTuple

from hangscope.model.capture import PythonWait, Stack
from hangscope.model.flight_recorder import Dump, Group
from hangscope.model.recording.variables import FrameValues
from hangscope.model.verbose import Attempt

from ..target.live import LiveProcess


class Questions(NamedTuple):
    tids: list[int]  # of the threads that have Python frames, the main one first
    sleepers: list[int]  # those of them that were last seen asleep in a syscall
    as_thread: int  # whose storage the question runs on
    is_running: bool  # in Python, so that its memory changes while it is copied
    variables: bool
    torch: bool
    polled_paths: tuple[tuple[int, str, str], ...] = ()  # a thread, a source file, an expression
    libraries: tuple[str, ...] = ()  # the runtimes whose own questions apply, by name
    keeps_ticking: bool = False  # an event loop of it wakes by itself


class PythonAnswer(NamedTuple):
    waits: dict[int, PythonWait]  # by thread, as is the next
    variables: dict[int, list[FrameValues]]
    error: str | None
    error_stack: Stack
    handles_signals: bool
    replaced_workers: int
    reporting_threads: frozenset[int] = frozenset()
    polled_paths: tuple[tuple[int, str], ...] = ()


class TorchWait(NamedTuple):
    """What one thread waits for. Ranks are world ranks."""

    group: str  # its name
    root: int | None = None
    is_message: bool = False
    peer: int | None = None
    from_anyone: bool = False
    tag: int | None = None
    size: int | None = None
    kind: Literal["send", "recv"] | None = None  # of a message, where Python's frames tell it
    is_gloo: bool = False


class TorchAnswer(NamedTuple):
    rank: int
    world_size: int | None
    port: str  # MASTER_PORT, which tells launches apart
    groups: dict[str, Group]
    waits: dict[int, TorchWait]  # by thread
    dumps: dict[str, Dump]  # of the Flight Recorders that were read, by backend
    uses_graphs: bool
    # The address of the byte that the watchdog is to set, for each unfinished call on a GPU.
    end_marks: list[int]


class Answers(NamedTuple):
    python: PythonAnswer | None = None
    torch: TorchAnswer | None = None
    failure: str | None = None  # what was not read, and why
    libraries: tuple[tuple[str, object], ...] = ()  # each runtime's name and answer


def has_call_ended(pid: int, end_marks: list[int]) -> bool:
    """Return whether one of the calls that a TorchAnswer gave as unfinished has ended since."""
    if end_marks:
        with Attempt("look at the Flight Recorder", OSError), closing(LiveProcess(pid)) as live:
            return any(any(live.read(address, 1)) for address in end_marks)
    return False
