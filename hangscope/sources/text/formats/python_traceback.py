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
_EXCEPTION = re.compile(r"[\w.]*(Error|Exception|Interrupt|Exit|Timeout|Empty)(: .*)?$")
_GAVE_UP = re.compile(
    r"Timed out waiting|[Tt]imeout.*(gloo|NCCL)|(gloo|NCCL).*[Tt]ime(d )?out"
    r"|Connection (closed|reset) by peer|failed to pass monitoredBarrier"
)
_INTERRUPTED = re.compile(r"KeyboardInterrupt|SignalException|SystemExit")
_LAUNCHER = re.compile(r"/torch/(distributed/(run|launch)\.py|multiprocessing/spawn\.py)$")
_LAUNCHER_FUNCTIONS = ("main", "run", "join")


class PythonTraceback(TextFormat):
    markers = (b"(most recent call",)

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream)
        self._process: SavedProcess | None = None
        self._thread: SavedThread | None = None
        self._thread_ids: set[str | None] = set()
        self._raised: list[SavedFrame] | None = None  # outermost first, until the exception's line
        self._dead: tuple[SavedProcess, int] | None = None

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
        else:
            return False
        return True

    def pause(self) -> None:
        if self._dead and self.stream.lines_seen > self._dead[1] + LINES_AFTER_DEATH:
            self._dead[0].threads.clear()
            self._dead = None

    def _begin_dump(self) -> SavedProcess:
        self._process, self._thread, self._thread_ids = self.stream.new_process(), None, set()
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
        process = self.stream.new_process()
        process.new_thread().frames = frames
        process.timed_out = bool(_GAVE_UP.search(exception))
        if not process.timed_out and not _INTERRUPTED.search(exception):
            process.fatal_error = exception[:200]
            self._dead = process, self.stream.lines_seen


def _is_main(outermost: SavedFrame) -> bool:
    return outermost.frame.function in ("<module>", "_run_module_as_main")


def _is_in_launcher(saved: SavedFrame) -> bool:
    frame = saved.frame
    return frame.function in _LAUNCHER_FUNCTIONS and bool(_LAUNCHER.search(frame.file or ""))
