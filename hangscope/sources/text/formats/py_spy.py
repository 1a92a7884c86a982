"""`py-spy dump`, with or without --native and --locals."""

import re

from hangscope.sources.text.frames import native_frame, python_frame
from hangscope.sources.text.records import SavedProcess, SavedThread
from hangscope.sources.text.stream import Stream, TextFormat

_PROCESS = re.compile(r"Process (\d{1,9}): (\S*(?:python|/|ray::|VLLM::)\S*.*)")
# The dump of a core file says neither idle nor active.
_THREAD = re.compile(
    r'Thread (0x[0-9A-Fa-f]+|\d{1,20})(?: \((idle|active)?\+?(gil)?\))?(?:: "(.*)")?$'
)
_FRAME = re.compile(r"(?!\w+: )(\S.*?) \((<frozen [\w.]+>|[^:\"]+(?=:)|[^()\s:\"]+)(?::(\d+))?\)$")
_VALUE = re.compile(r"(\w+): (\S{1,40})$")
_CODE_FILE = re.compile(r"\.(py[xci]?|px[di]|[ch]\w{0,2}|inl|rs|[fF]\d*|S|so[.\d]*)$|^<|^python")
_PYTHON_FILE = re.compile(r"\.py$|^<")


class PySpy(TextFormat):
    markers = (" (idle)", " (active", "Python v")

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream)
        self._process: SavedProcess | None = None
        self._thread: SavedThread | None = None

    def feed(self, line: str) -> bool:
        if process := _PROCESS.match(line):
            self._process, self._thread = self.new_process(int(process[1])), None
            self._process.command = tuple(process[2].split()[:50])
        elif thread := _THREAD.match(line):
            self._begin_thread(thread)
        elif self._thread and (frame := _FRAME.match(line)) and self._is_code(frame[2]):
            function, file, number = frame.groups()
            if _PYTHON_FILE.search(file):
                self._thread.add(python_frame(function, file, number))
            else:
                module, source = (None, file) if number else (file, None)
                self._thread.add(native_frame(function, module, source, number))
        elif self._thread and self._thread.frames and (value := _VALUE.match(line)):
            self._thread.add_value(value[1], value[2])
        else:
            return line in ("Arguments:", "Locals:")
        return True

    def pause(self) -> None:
        self._thread = None

    def _is_code(self, file: str) -> bool:
        """Whether this names code. The program's own next line may also end in brackets."""
        command = self._process.command if self._process else ()
        return bool(_CODE_FILE.search(file) or (command and command[0].endswith(file)))

    def _begin_thread(self, heading: re.Match[str]) -> None:
        number, state, gil, name = heading.groups()
        names = [thread.name for thread in self._process.threads] if self._process else []
        is_again = name == "MainThread" and name in names
        if not self._process or is_again or (self.stream.heading and names):
            self._process = self.new_process()
        tid = int(number) if number.isdecimal() and len(number) < 10 else None
        self._thread = self._process.new_thread(tid, name or "")
        self._thread.is_running, self._thread.holds_gil = (
            state == "active" if state else None,
            bool(gil),
        )
