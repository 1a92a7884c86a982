"""What a process's interpreter is asked, and what it answers. These cross from the worker."""

from typing import NamedTuple

from hangscope.model.capture import PythonWait, Stack
from hangscope.model.flight_recorder import Dump, Group
from hangscope.model.recording.variables import FrameValues


class Questions(NamedTuple):
    tids: list[int]  # of the threads that have Python frames, the main one first
    sleepers: list[int]  # those of them that were last seen asleep in a syscall
    as_thread: int  # whose storage the question runs on
    is_running: bool  # in Python, so that its memory changes while it is copied
    variables: bool
    torch: bool


class PythonAnswer(NamedTuple):
    waits: dict[int, PythonWait]  # by thread, as is the next
    variables: dict[int, list[FrameValues]]
    error: str | None
    error_stack: Stack
    handles_signals: bool
    replaced_workers: int


class TorchWait(NamedTuple):
    """What one thread waits for. Ranks are world ranks."""

    group: str  # its name
    root: int | None = None
    is_message: bool = False
    peer: int | None = None
    from_anyone: bool = False
    tag: int | None = None
    size: int | None = None


class TorchAnswer(NamedTuple):
    rank: int
    world_size: int | None
    port: str  # MASTER_PORT, which tells launches apart
    groups: dict[str, Group]
    waits: dict[int, TorchWait]  # by thread
    dumps: dict[str, Dump]  # of the Flight Recorders that were read, by backend


class Answers(NamedTuple):
    python: PythonAnswer | None = None
    torch: TorchAnswer | None = None
    failure: str | None = None  # what was not read, and why
