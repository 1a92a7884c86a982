"""One node's records from core files, as one sample of each live process would give them."""

import gc
import os
import signal
import time
from collections.abc import Sequence
from functools import partial

from hangscope.model.capture import Call, Node, Process, Stack, Thread
from hangscope.model.environment import allowed_environment
from hangscope.model.frames.user_code import is_users_source
from hangscope.model.recording.tables import Tables
from hangscope.model.recording.variables import record_variables
from hangscope.model.roles import Claim, adopt_claims, assign_roles
from hangscope.model.syscalls import decode_syscall
from hangscope.model.verbose import Attempt

from ..arch.registry import HOST
from ..deadline import within
from ..progress.tracks import Track
from ..runtimes.answers import Answers, Questions
from ..runtimes.registry import find_interpreter, find_library, record_answers
from ..runtimes.threads import ThreadReader
from ..source.excerpts import ExcerptRecorder
from ..stacks.unwind import Unwinder
from ..target.address_space import AddressSpace
from .process import CoreProcess
from .python_frames import add_python_frames

MAX_THREADS = 256
MAX_NAMED = 4
ASKING_SECONDS = 20
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)
_GIVE_FILES = "Give the very files that the job ran beside the cores, or analyze on its cluster."
_KEEP_SHARED = "Next time, put `echo 0x3f > /proc/self/coredump_filter` before the launch."


def read_cores(paths: Sequence[str], programs: Sequence[str]) -> Node:
    """Return one node for all the cores, with a gap for each that fails. A core names no host."""
    reader = CoreReader(programs)
    for path in paths:
        try:
            reader.add(path)
        except Exception as error:  # a damaged core can break any of its readers in any way
            what = f"{path} was not read as a core file: {str(error)[:200] or repr(error)}"
            reader.tables.gap(what, "Check that it was copied whole.")
    ExcerptRecorder(reader.tables.node).record()
    return reader.tables.node


class CoreReader:
    """Reads the cores of one job, and keeps what it learns from one rank for the next."""

    def __init__(self, programs: Sequence[str]) -> None:
        self.tables, self._programs = Tables(Node("", complete=False)), programs
        self._asks = bool(HOST.emulation)
        self._unwinder, self._threads = Unwinder(), ThreadReader()

    def add(self, path: str) -> None:
        core = CoreProcess(path, self._programs)
        try:
            process = self._describe(core)
            process.age_seconds = int(time.time() - os.path.getmtime(path))
            self.tables.node.processes.append(process)
            self._add_gaps(core, process)
            self._read_threads(core, process)
            executable = core.found.get(process.executable or "")
            if executable and find_interpreter(core.mappings()):
                add_python_frames(path, executable, process, self.tables)
                self._ask_interpreter(core, process)
            process.world = None  # so that it joins what the job's text says of the other ranks
        finally:
            core.close()
            gc.collect()  # nothing else frees the emulator's copies

    def _describe(self, core: CoreProcess) -> Process:
        notes, node = core.notes, self.tables.node
        command, environment = core.command_and_environment()
        tids = sorted(notes.threads, key=lambda tid: tid != notes.pid)[:MAX_THREADS]
        process = Process(notes.pid, name=notes.name, command=command)
        process.threads = [Thread(tid, samples=1) for tid in tids]
        process.executable = AddressSpace(core).executable.path if core.loaded_files() else None
        process.library = find_library(core.mappings(), core.open_file)
        process.environment = self.tables.index(node.environments, allowed_environment(environment))
        assign_roles([process], {process.pid: environment}, lambda _: True)
        if notes.signal in _CRASHES:
            process.fatal_error = signal.Signals(notes.signal).name
        return process

    def _add_gaps(self, core: CoreProcess, process: Process) -> None:
        for paths, problem in ((core.missing, "not found"), (core.different, "of another build")):
            if paths:
                names = ", ".join(map(os.path.basename, paths[:MAX_NAMED]))
                more = f" and {len(paths) - MAX_NAMED} more" if paths[MAX_NAMED:] else ""
                self.tables.gap(f"{problem}, and so not used: {names}{more}", _GIVE_FILES, process)
        if core.is_cut_short:
            what = "the core file is cut short"
            self.tables.gap(what, "Check `ulimit -c` and the disk quota.", process)
        elif core.lacks_shared_memory:
            what = "the core lacks shared memory, where messages within a node wait"
            self.tables.gap(what, _KEEP_SHARED, process)

    def _read_threads(self, core: CoreProcess, process: Process) -> None:
        space = AddressSpace(core)
        self._threads.turn_to(space)
        for thread in process.threads:
            snapshot = core.snapshot(thread.tid)
            frames = self._unwinder.unwind(space, snapshot)
            whole, call = self._threads.add(thread.tid, snapshot, frames)
            stack = _before_signal(whole) if core.notes.signal not in (0, signal.SIGSTOP) else whole
            thread.stack = self.tables.index(self.tables.node.stacks, stack)
            if snapshot.syscall and stack == whole:
                thread.syscall = decode_syscall(snapshot.syscall, core.architecture.name, core.read)
            thread.state, thread.samples_running = ("S", 0) if thread.syscall else ("R", 1)
            thread.call = Call(call.name) if call.name else None
            if (thread.tid == process.pid or thread.call) and any(map(is_users_source, stack)):
                record_variables(
                    thread, self._threads.read_variables(snapshot, frames), self.tables
                )
        by_tid = {thread.tid: thread for thread in process.threads}
        with Attempt(f"read the calls of pid {process.pid}", OSError):
            readings = self._threads.read_calls([process.rank or 0]) if process.library else {}
            for tid, reading in readings.items():
                Track(process.pid, by_tid[tid]).add_reading(reading, process, self.tables)

    def _ask_interpreter(self, core: CoreProcess, process: Process) -> None:
        """Ask a dead interpreter for its locks, and for its state in torch.distributed."""
        threads = [thread for thread in process.threads if thread.python_stack is not None]
        if not threads or not self._asks:
            return
        from ..runtimes.questions import answers_of  # unicorn is not installed for every CPU

        tids, sleepers = [t.tid for t in threads], [t.tid for t in threads if t.syscall]
        has_torch = any("libtorch" in file.path for file in core.loaded_files())
        is_running = any(thread.holds_gil for thread in threads)
        questions = Questions(tids, sleepers, (sleepers or tids)[0], is_running, False, has_torch)
        answers = within(ASKING_SECONDS, partial(answers_of, AddressSpace(core), questions))
        if isinstance(answers, Exception):
            self._asks = False  # the other ranks would take as long
            answers = Answers(failure=f"no answer from its interpreter or later ones: {answers!r}")
        if python := answers.python:
            # How long a sleep had left was measured on a clock that is gone.
            waits = {tid: wait for tid, wait in python.waits.items() if wait.seconds_left is None}
            answers = answers._replace(python=python._replace(waits=waits))
        record_answers(process, answers, self.tables)
        if torch := answers.torch:
            adopt_claims([process], {process.pid: Claim(torch.rank, torch.world_size, torch.port)})
        if answers.failure:
            self.tables.gap(answers.failure, "The diagnosis rests on its stacks.", process)


def _before_signal(stack: Stack) -> Stack:
    """Return a stack without the handler of the signal that ended the process."""
    return stack[max((at for at, frame in enumerate(stack) if frame.interrupted), default=0) :]
