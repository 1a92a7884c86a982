"""Asks an interpreter what its threads wait for, and what their frames hold."""

import re
import time
from collections.abc import Iterator
from pathlib import Path

from hangscope.model.capture import Frame, PythonWait, Stack
from hangscope.model.flight_recorder import plain_data
from hangscope.model.proctext import RawSyscall
from hangscope.model.recording.variables import FrameValues, printed_number
from hangscope.model.syscall_names import syscall_name
from hangscope.model.syscalls import FUTEX_COMMAND, FUTEX_WAITS
from hangscope.model.verbose import Attempt

from ...target.address_space import AddressSpace
from ..answers import PythonAnswer, Questions
from .interpreter import Interpreter
from .locks import Layout, Locks, ThreadFrames
from .memory import Memory

QUESTION = Path(__file__).with_name("question.py")
OBJECT_QUESTION = Path(__file__).with_name("object_question.py")
THREAD_QUESTION = Path(__file__).with_name("thread_question.py")
MAX_ERROR_LENGTH, MAX_ERROR_FILE_BYTES = 300, 1 << 20
CLOCK_MONOTONIC, TIMER_ABSTIME = 1, 1
_TRACEBACK_FRAME = re.compile(r'^  File "(.*)", line (\d+), in (.*)$', re.MULTILINE)
_EXCEPTION = re.compile(r"^\w.*", re.MULTILINE)

Variables = dict[int, list[tuple[str, int, dict[str, str]]]]


class State(Layout):
    threads: list[ThreadFrames]
    handles_signals: bool
    replaced_workers: int
    error_file: str | None
    error: str | None = None
    error_stack: list[tuple[str, str, int]] = []


class Threads:
    """The kernel's view of an interpreter's threads."""

    def __init__(self, space: AddressSpace, questions: Questions) -> None:
        # A thread's ident is the address of its descriptor.
        self.tids = {space.target.thread_pointer(tid): tid for tid in questions.tids}
        self.syscalls: dict[int, tuple[str, RawSyscall]] = {}  # of those that sleep, by tid
        for tid in questions.sleepers:
            with Attempt(f"read the syscall of thread {tid}", OSError):
                raw = space.target.asleep_in(tid)
                if raw and raw.arguments:
                    self.syscalls[tid] = syscall_name(space.architecture.name, raw.number), raw

    def futexes(self) -> dict[int, int]:
        """Return the address of the futex that each thread sleeps on, by tid."""
        # After a debugger's stop a timed wait goes on under another name, with its arguments.
        return {
            tid: raw.arguments[0]
            for tid, (name, raw) in self.syscalls.items()
            if name in ("futex", "restart_syscall")
            and raw.arguments[1] & FUTEX_COMMAND in FUTEX_WAITS
        }


def ask_python(interpreter: Interpreter, threads: Threads, with_variables: bool) -> PythonAnswer:
    """Return the waits and variables. QUESTION must be loaded. Raises EmulationError."""
    state = interpreter.ask("state", State)
    waits = dict(_lock_waits(interpreter, state, threads))
    for thread in state.threads:
        tid = threads.tids.get(thread.ident)
        joined = [threads.tids[ident] for ident in thread.joins or () if ident in threads.tids]
        if tid and joined and len(joined) == len(thread.joins or ()):
            waits[tid] = PythonWait(threads=tuple(joined))
    for tid, (name, raw) in threads.syscalls.items():
        if (seconds := _seconds_left(Memory(interpreter.space), name, raw)) is not None:
            waits[tid] = PythonWait(seconds_left=seconds)

    error, stack = state.error, tuple(Frame(*frame) for frame in state.error_stack)
    if not error and state.error_file:
        error, stack = _error_in_file(interpreter.space, state.error_file)
    return PythonAnswer(
        waits,
        _variables(interpreter, threads) if with_variables else {},
        error and error[:MAX_ERROR_LENGTH].encode(errors="replace").decode(),
        stack,
        state.handles_signals,
        state.replaced_workers,
    )


def ask_about_code(
    interpreter: Interpreter, threads: Threads, questions: Questions, answer: PythonAnswer
) -> PythonAnswer:
    """Adds what the threads' code polls, and what it can still do. Raises EmulationError."""
    has_helpers = len(questions.tids) > 1
    if not (has_helpers or questions.polled_paths):
        return answer
    interpreter.load(THREAD_QUESTION)
    idents = {tid: ident for ident, tid in threads.tids.items()}
    for tid, file, expression in questions.polled_paths:
        request = f"{idents.get(tid)}\n{Path(file).name}\n{expression}".encode()
        if path := interpreter.ask("path_in_frame", str, interpreter.new_bytes(request)):
            answer = answer._replace(polled_paths=(*answer.polled_paths, (tid, path)))
    reporting = interpreter.ask("reporting_threads", list[int]) if has_helpers else []
    return answer._replace(
        reporting_threads=frozenset(threads.tids[at] for at in reporting if at in threads.tids),
    )


def prepare_for_libraries(interpreter: Interpreter, threads: Threads) -> None:
    """Load what the questions of libraries share. Raises EmulationError."""
    interpreter.load(OBJECT_QUESTION)
    pairs = " ".join(f"{ident} {tid}" for ident, tid in threads.tids.items() if ident)
    interpreter.ask("name_threads", int, interpreter.new_bytes(pairs.encode()))


def _lock_waits(
    interpreter: Interpreter, state: State, threads: Threads
) -> Iterator[tuple[int, PythonWait]]:
    locks, futexes = Locks(interpreter.emulator, state), threads.futexes()
    waiting: dict[int, set[int]] = {}  # idents, by the lock's address
    for thread in state.threads:
        futex = futexes.get(threads.tids.get(thread.ident, 0))
        if futex and not thread.is_in_threading and (lock := locks.awaited_by(thread, futex)):
            waiting.setdefault(lock, set()).add(thread.ident)
    for lock, idents in waiting.items():
        owner, name = interpreter.ask("lock_details", tuple[int | None, str | None], lock)
        holder = threads.tids.get(owner or locks.holder_of(lock, state.threads, idents) or 0)
        for ident in idents:
            yield threads.tids[ident], PythonWait((holder,) if holder else None, name)


def _seconds_left(memory: Memory, name: str, raw: RawSyscall) -> int | None:
    """Return what is left of a time.sleep, which is clock_nanosleep from 3.11 and select before."""
    first, flags, deadline, _, interval = raw.arguments[:5]
    if name == "clock_nanosleep" and (first, flags) == (CLOCK_MONOTONIC, TIMER_ABSTIME):
        return max(0, min(memory.word(deadline), 1 << 40) - int(time.monotonic()))
    if name in ("select", "pselect6") and first == 0 and interval:
        return min(memory.word(interval), 1 << 40)  # the whole sleep, and so at most this
    return None


def _error_in_file(space: AddressSpace, path: str) -> tuple[str | None, Stack]:
    """Return the exception and the stack in a pickled traceback, if that file exists."""
    with (
        Attempt(f"read a traceback in {path}", OSError, ValueError),
        open(space.target.open_file(path), "rb") as file,
    ):
        text = str(plain_data(file.read(MAX_ERROR_FILE_BYTES))).rpartition("Traceback (most")[2]
        found = list(_TRACEBACK_FRAME.finditer(text))
        stack = tuple(Frame(frame[3], frame[1], int(frame[2])) for frame in reversed(found))
        exception = _EXCEPTION.search(text, found[-1].end()) if found else None
        return exception[0] if exception else None, stack
    return None, ()


def _variables(interpreter: Interpreter, threads: Threads) -> dict[int, list[FrameValues]]:
    return {
        threads.tids[ident]: [
            FrameValues(
                Frame(function, line=line), {n: printed_number(v) for n, v in values.items()}
            )
            for function, line, values in frames
        ]
        for ident, frames in interpreter.ask("variables", Variables).items()
        if ident in threads.tids
    }
