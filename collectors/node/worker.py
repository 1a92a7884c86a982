"""Keeps the native libraries in a process of their own, so that a crash or a stall while reading
one rank costs only that rank's detail."""

import ctypes
import gc
import logging
import os
import signal
import time
import traceback
from functools import partial
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple, NoReturn

from hangscope.model.capture import Process, Syscall
from hangscope.model.recording.tables import label_of
from hangscope.model.recording.variables import FrameValues
from hangscope.model.verbose import Attempt, log

from ..log_lines import forward_log
from ..pace.sightings import Sighting
from ..runtimes.answers import Answers, Questions
from ..runtimes.known_layouts import KNOWN
from ..target.interface import Snapshot
from ..worker_results import CallReading, ThreadSample

PR_SET_PDEATHSIG = 1
CATCH_ANSWER_SECONDS = 5


class WorkerError(Exception):
    pass


class _LogLine(NamedTuple):
    """Sent at once, so that the log shows how far a worker got before it stalled."""

    text: str


class _Layouts(NamedTuple):
    entries: dict[str, bytes]


class _UnknownLibrary(NamedTuple):
    """The worker waits for the layouts in reply."""

    library: str


class Worker:
    """Runs the methods of a StackReader, each within `seconds`.

    They raise PermissionError where ptrace is denied, ProcessLookupError for a process that has
    ended, and WorkerError for all else.
    """

    def __init__(self) -> None:
        self._pid = 0
        self._connection: Connection
        self._subject = ""

    def sample(
        self,
        seconds: float,
        process: Process,
        tids: list[int],
        entry: str | None = None,
        stack_pointers: dict[int, int] | None = None,
    ) -> dict[int, ThreadSample]:
        self._subject = label_of(process)
        arguments = process.pid, tids, entry, stack_pointers
        samples: dict[int, ThreadSample] = self._ask(seconds, "sample", *arguments)
        return samples

    def read_calls(self, seconds: float, ranks: list[int]) -> dict[int, CallReading]:
        readings: dict[int, CallReading] = self._ask(seconds, "read_calls", ranks)
        return readings

    def read_variables(self, seconds: float, tids: list[int]) -> dict[int, list[FrameValues]]:
        found: dict[int, list[FrameValues]] = self._ask(seconds, "read_variables", tids)
        return found

    def polled_in_loop(self, seconds: float) -> str | None:
        name: str | None = self._ask(seconds, "polled_in_loop")
        return name

    def ask_interpreter(self, seconds: float, process: Process, questions: Questions) -> Answers:
        self._subject = label_of(process)
        answers: Answers = self._ask(seconds, "ask_interpreter", process.pid, questions)
        return answers

    def start_catching(self, seconds: float, tids: list[int]) -> None:
        self._ask(CATCH_ANSWER_SECONDS, "start_catching", tids, seconds)

    def caught_syscalls(self) -> dict[int, list[Syscall]]:
        caught: dict[int, list[Syscall]] = self._ask(CATCH_ANSWER_SECONDS, "caught_syscalls")
        return caught

    def place_samples(
        self, seconds: float, process: Process, snapshots: list[Snapshot]
    ) -> list[Sighting | None]:
        """The result is empty if the worker fails."""
        self._subject, placed = label_of(process), []
        with Attempt(f"place the samples of {self._subject}", WorkerError):
            placed = self._ask(seconds + 3, "place_samples", process.pid, snapshots, seconds)
        return placed

    def start(self) -> None:
        self._connection, theirs = Pipe()
        parent = os.getpid()
        gc.freeze()  # a collection would make both processes copy the pages that they share
        self._pid = os.fork()
        if not self._pid:
            _serve(theirs, parent)
        theirs.close()

    def stop(self) -> None:
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            self._connection.close()
            self._pid = 0

    def _ask(self, seconds: float, method: str, *arguments: object) -> Any:
        if not self._pid:
            self.start()
        try:
            self._connection.send((method, arguments))
            answer = self._receive(seconds)
        except (EOFError, OSError):
            self.stop()
            raise WorkerError("the reader crashed") from None
        finally:
            KNOWN.tell_other_nodes()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _receive(self, seconds: float) -> object:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0 and self._connection.poll(left):
            message = self._connection.recv()
            if isinstance(message, _LogLine):
                log.debug("%s: %s", self._subject, message.text)
            elif isinstance(message, _Layouts):
                KNOWN.add_news(message.entries)
            elif isinstance(message, _UnknownLibrary):
                asked = time.monotonic()
                self._connection.send(KNOWN.ask_other_nodes(message.library))
                end += time.monotonic() - asked
            else:
                return message
        self.stop()
        raise WorkerError(f"no answer in {seconds:.0f} s")


def _serve(connection: Connection, parent: int) -> NoReturn:
    try:
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(0)
        if log.isEnabledFor(logging.DEBUG):
            forward_log(lambda text: connection.send(_LogLine(text)))
        KNOWN.on_news = lambda entries: connection.send(_Layouts(entries))
        KNOWN.on_unknown_library = partial(_ask_for_layouts, connection)
        os.environ["OMP_NUM_THREADS"] = "1"  # or drgn starts a thread for each of the job's CPUs
        from .stack_reader import StackReader

        reader = StackReader()
        gc.freeze()
        while True:
            method, arguments = connection.recv()
            try:
                connection.send(getattr(reader, method)(*arguments))
            except (PermissionError, ProcessLookupError) as error:
                connection.send(error)
            except Exception as error:
                _log_traceback(error)
                connection.send(WorkerError(f"{type(error).__name__}: {error}"))
            if method in ("read_calls", "ask_interpreter"):
                # Only a collection frees an emulator's copy. It need not see the survivors again.
                gc.collect()
                gc.freeze()
    finally:
        os._exit(1)


def _ask_for_layouts(connection: Connection, library: str) -> dict[str, bytes]:
    connection.send(_UnknownLibrary(library))
    entries: dict[str, bytes] = connection.recv()
    return entries


def _log_traceback(error: Exception) -> None:
    for frame in traceback.extract_tb(error.__traceback__):
        log.debug("failed in %s at %s:%s", frame.name, frame.filename, frame.lineno)
