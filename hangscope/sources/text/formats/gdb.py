"""gdb's `bt`, `bt full` and `thread apply all bt`, and what is built on them: pstack, gstack, and
Open MPI's --get-stack-traces."""

import re
from functools import lru_cache
from typing import ClassVar

from hangscope.model.capture import Frame
from hangscope.sources.text.frames import CRASH_SIGNAL, native_frame
from hangscope.sources.text.records import MAX_VALUES, SavedFrame, SavedProcess, SavedThread
from hangscope.sources.text.stream import Stream, TextFormat

MAX_FRAME_LENGTH = 8000
_FRAME_START = re.compile(r"#(\d{1,6}) +(?=0x[0-9a-fA-F]|<signal handler|\S+.* \()")
_THREAD = re.compile(r"Thread (\d{1,6}) \((?:Thread|process|LWP) [^\"]*(?:\"(.*)\")?")
_THREAD_ID = re.compile(r"(?:LWP|process) (\d{1,9})")
_ATTACHED = re.compile(r"Attaching to .*process (\d{1,9})")
_DETACHED = re.compile(r"\[Inferior \d+ \(process (\d{1,9})\) detached\]")
_SIGNAL = re.compile(r"(?:Program|Thread .*) (?:received|terminated with) signal (SIG\w+),")
_ADDRESS = re.compile(r"0x[0-9a-fA-F]+(?: +in\b)? *")
_STOPPED_AT = re.compile(r"0x[0-9a-f]{8,16} in ")  # what gdb prints when it attaches
_PLACE = re.compile(r"(?:^| )(?:at (\S+?):(\d+)|(?:from|-) (\S*/\S*|\S+\.so[.\d]*))$")
_ARGUMENTS = re.compile(r"(?:^| )\((?=\)|[\w.$]+(?:@entry)? ?=|\.\.\.)")
_ARGUMENT = re.compile(r"(?:^|, )(\w+)=(?:\w+@entry=)?([^,]*)")
_LOCAL = re.compile(r"(\w+) = (.*)")
_IS_WHOLE = re.compile(r" (at \S+:\d+|from \S+\.so[.\d]*)$")
_POINTER = re.compile(r"0x[0-9a-f]{9,}")
_KEYWORDS = ("at", "from", "in")


class Gdb(TextFormat):
    markers: ClassVar[tuple[str, ...]] = (" () ", " ()\n", " ()\r", ") at ", "#0  ")

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream)
        self.process: SavedProcess | None = None
        self.thread: SavedThread | None = None
        self._thread_numbers: set[str] = set()
        self._depth = -1
        self._text = ""  # of the latest frame, which may go on in the next line
        self._is_in_frame = False
        self._stopped_by: str | None = None
        self._crash: str | None = None

    def feed(self, line: str) -> bool:
        line = line.removeprefix("(gdb) ")
        if start := _FRAME_START.match(line):
            self.add_frame(int(start[1]), line[start.end() :])
        elif thread := _THREAD.match(line):
            self._begin_numbered_thread(thread[1], line, thread[2] or "")
        elif attached := _ATTACHED.match(line):
            self.begin_process(int(attached[1]))
        elif (detached := _DETACHED.match(line)) and self.process:
            self.process.origin = self.process.origin._replace(pid=int(detached[1]))
            self.process = None
        elif signal := _SIGNAL.match(line):
            self._crash = signal[1] if CRASH_SIGNAL.match(signal[1]) else None
            self._stopped_by = signal[1] if signal[1] in ("SIGTTOU", "SIGTTIN") else None
        else:
            return self.continue_frame(line)
        return True

    def pause(self) -> None:
        self._is_in_frame = False

    def begin_process(self, pid: int | None = None) -> SavedProcess:
        self.process, self.thread, self._thread_numbers = self.new_process(pid), None, set()
        self.process.fatal_error, self._crash = self._crash, None
        self.process.stopped_by, self._stopped_by = self._stopped_by, None
        return self.process

    def begin_thread(self, tid: int | None = None, name: str = "") -> None:
        process = self.process or self.begin_process()
        self.thread, self._depth, self._is_in_frame = process.new_thread(tid, name), -1, False

    def add_frame(self, depth: int, text: str) -> None:
        """Add a frame to the current thread."""
        # A stack that starts again, with no thread's heading before it, is another process's.
        has_begun = self.process and self.process.threads
        if not self.process or depth <= self._depth or (self.stream.heading and has_begun):
            self.begin_process()
        if not self.thread:
            self.begin_thread()
        self._depth, self._text, self._is_in_frame = depth, text, True
        if self.thread:
            self.thread.add(_parsed(_POINTER.sub("0x0", text)))

    def continue_frame(self, line: str) -> bool:
        """Read a local variable, or the rest of a frame that gdb or a mail program has wrapped."""
        thread = self.thread if self._is_in_frame else None
        if not thread or len(self._text) > MAX_FRAME_LENGTH or _STOPPED_AT.match(line):
            return False
        is_open = self._text.count("(") > self._text.count(")")
        if not is_open and (local := _LOCAL.match(line)):
            thread.add_value(local[1], local[2])
            return True
        joined = _joined(self._text, line)
        has_place = _IS_WHOLE.search(self._text)
        is_rest_of_word = joined == self._text + line and " " not in line
        gains_place = _PLACE.search(joined) and (not has_place or is_rest_of_word)
        if not (is_open or gains_place or line.startswith("(")) or line.startswith(("(gdb", "```")):
            return False
        self._text, thread.frames[-1] = joined, _parsed(joined)
        return True

    def _begin_numbered_thread(self, number: str, line: str, name: str) -> None:
        has_begun = self.process and self.process.threads
        if number in self._thread_numbers or (self.stream.heading and has_begun):
            self.begin_process()
        tid = _THREAD_ID.search(line)
        self.begin_thread(int(tid[1]) if tid else None, name)
        self._thread_numbers.add(number)
        if number == "1" and tid and self.process and not self.process.origin.pid:
            self.process.origin = self.process.origin._replace(pid=int(tid[1]))


def _joined(start: str, rest: str) -> str:
    """Join the two parts of a wrapped frame."""
    # gdb wraps between words, and mail programs also within them.
    words = start.rpartition(" ")[2], rest.partition(" ")[0]
    is_between_words = any(word in _KEYWORDS for word in words) or start.endswith(",")
    is_path = rest.startswith("/") and "/" not in words[0]
    return (
        f"{start} {rest}" if is_between_words or is_path or rest.startswith("(") else start + rest
    )


@lru_cache(maxsize=1 << 14)
def _parsed(text: str) -> SavedFrame:
    if text.startswith("<signal handler"):
        return SavedFrame(Frame("__restore_rt", module="libc.so.6"))
    text = _ADDRESS.sub("", text, count=1) if text.startswith("0x") else text
    file = line = module = None
    while place := _PLACE.search(text):
        text, module = text[: place.start()], place[3] or module
        file, line = place[1] or file, place[2] or line
    opening = _ARGUMENTS.search(text)
    frame = native_frame(text[: opening.start()] if opening else text, module, file, line)
    if not opening:
        return frame
    arguments = _ARGUMENT.findall(text[opening.end() :].removesuffix(")"))[:MAX_VALUES]
    values = {name: value for name, value in arguments if len(value) <= 60 and value != "0x0"}
    return frame._replace(values=values) if values else frame
