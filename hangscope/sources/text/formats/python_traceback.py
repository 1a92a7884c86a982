"""Python's own stacks: faulthandler's dumps, and the tracebacks of exceptions."""

import re

from hangscope.sources.text.frames import CRASH_SIGNAL, python_frame
from hangscope.sources.text.records import SavedFrame, SavedProcess, SavedThread
from hangscope.sources.text.stream import Stream, TextFormat

LINES_AFTER_DEATH = 60  # a process that prints more than this has caught its exception
_DUMP = re.compile(r"Timeout \([\d:.]+\)!|Fatal Python error: (.{0,100})")
_THREAD = re.compile(
    r"(?:(?:Current t|T)hread (0x[0-9a-f]+)(?: \[.*\])?|Stack|Traceback) \(most recent call first\)"
)
_TRACEBACK = "Traceback (most recent call last)"
_FRAME = re.compile(r'File "(.+)", line (\d+|\?\?\?),? in (\S+)')
_EXCEPTION = re.compile(
    r"([\w.]*(Error|Exception|Interrupt|Exit|Timeout|Empty|Iteration|Failure)|(\w+\.)+[A-Z]\w+(?=:))"
    r"(:.*)?$"
)
LINES_OF_A_MESSAGE = 4  # after an exception's first line, in which it may name a peer
_VICTIM_EVENTS = {"waited", "cut-off", "absent", "lost", "differs"}
_OF_A_LIBRARY = re.compile(r"NCCL|Dist\w+Error|(Xla|Jax)RuntimeError|gloo")
_CHAINED = ("During handling of the above", "The above exception was", "Original exception was")
_INTERRUPTED = re.compile(r"KeyboardInterrupt|SignalException|SystemExit")
_LAUNCHER = re.compile(r"/torch/(distributed/(run|launch)\.py|multiprocessing/spawn\.py)$")
_LAUNCHER_FUNCTIONS = ("main", "run", "join")


class PythonTraceback(TextFormat):
    markers = ("(most recent call",)

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream)
        self._process: SavedProcess | None = None
        self._thread: SavedThread | None = None
        self._thread_ids: set[str | None] = set()
        self._raised: list[SavedFrame] | None = None  # outermost first, until the exception's line
        self._failed: SavedProcess | None = None  # of the latest traceback
        self._failed_at = 0  # the line of its exception
        self._is_certain = False  # a known message says that it was fatal
        self._is_chained = False  # the next traceback belongs to it

    def feed(self, line: str) -> bool:
        if dump := _DUMP.match(line):
            crash = CRASH_SIGNAL.match(dump[1] or "")
            self._begin_dump().fatal_error = dump[1] if crash else None
        elif thread := _THREAD.match(line):
            self._begin_thread(thread[1])
        elif line.startswith(_TRACEBACK):
            self._thread, self._raised = None, []
        elif frame := _FRAME.match(line):
            return self._add(python_frame(frame[3], frame[1], frame[2]))
        elif self._raised and _EXCEPTION.match(line):
            self._end_traceback(self._raised[::-1], line)
        elif self._failed and line.startswith(_CHAINED):
            self._is_chained = True
        else:
            is_near = self.stream.lines_seen <= self._failed_at + LINES_OF_A_MESSAGE
            failed = self._failed if is_near and self._raised is None else None
            if (
                failed
                and self._tells_of_a_wait()
                and _OF_A_LIBRARY.search(failed.fatal_error or "")
            ):
                failed.timed_out, failed.fatal_error = True, None
            return False
        return True

    def _tells_of_a_wait(self) -> bool:
        return not self._is_certain and not _VICTIM_EVENTS.isdisjoint(self.stream.events)

    def pause(self) -> None:
        has_gone_on = self.stream.lines_seen > self._failed_at + LINES_AFTER_DEATH
        if self._failed and self._failed.fatal_error and has_gone_on and not self._is_certain:
            self._failed.threads.clear()
            self._failed = None

    def _begin_dump(self) -> SavedProcess:
        self._process, self._thread, self._thread_ids = self.new_process(), None, set()
        self._failed = None
        return self._process

    def _begin_thread(self, thread_id: str | None) -> None:
        is_another = thread_id in self._thread_ids or (self.stream.heading and self._thread_ids)
        # faulthandler prints the main thread last.
        has_ended = self._thread and self._thread.frames and _is_main(self._thread.frames[-1])
        process = self._process if not (is_another or has_ended) else None
        self._thread, self._raised = (process or self._begin_dump()).new_thread(), None
        self._thread_ids.add(thread_id)

    def _add(self, frame: SavedFrame) -> bool:
        if self._raised is not None:
            self._raised = [*self._raised[-255:], frame]
        elif self._thread:
            self._thread.add(frame)
        return self._raised is not None or self._thread is not None

    def _end_traceback(self, frames: list[SavedFrame], exception: str) -> None:
        self._raised = None
        if any(map(_is_in_launcher, frames)):
            return
        process = self._failed if self._is_chained else None
        self._is_chained = False
        if not process:
            process, self._process, self._is_certain = self.new_process(), None, False
        self._failed, self._failed_at = process, self.stream.lines_seen
        # In a chain of exceptions, one whose meaning is known outweighs those that follow it.
        if self._is_certain or process.timed_out:
            return
        process.threads = [SavedThread(frames=frames)]
        self._is_certain = "crashed" in self.stream.events
        process.timed_out = self._tells_of_a_wait()
        is_own_fault = not process.timed_out and not _INTERRUPTED.search(exception)
        process.fatal_error = exception[:200] if is_own_fault else None


def _is_main(outermost: SavedFrame) -> bool:
    return outermost.frame.function in ("<module>", "_run_module_as_main")


def _is_in_launcher(saved: SavedFrame) -> bool:
    frame = saved.frame
    return frame.function in _LAUNCHER_FUNCTIONS and bool(_LAUNCHER.search(frame.file or ""))
