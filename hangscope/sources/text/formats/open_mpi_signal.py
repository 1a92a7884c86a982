"""The backtrace that Open MPI prints when a rank takes a signal."""

import re

from hangscope.sources.text.frames import CRASH_SIGNAL, native_frame
from hangscope.sources.text.records import SavedProcess
from hangscope.sources.text.stream import Stream, TextFormat

_START = "*** Process received signal ***"
_SIGNAL = re.compile(r"Signal: (.{1,60}) \(\d+\)")
_FRAME = re.compile(r"(?:\[ ?\d+\] )?(\S+?)(?:\((\w*)[+-]0x[0-9a-f]+\))? ?\[0x[0-9a-f]+\]$")


class OpenMpiSignal(TextFormat):
    markers = ("Process received signal", ")[0x")

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream)
        self._process: SavedProcess | None = None

    def feed(self, line: str) -> bool:
        if line.startswith(_START):
            self._process = self.new_process()
            self._process.new_thread()
        elif self._process and (signal := _SIGNAL.match(line)):
            self._process.fatal_error = signal[1] if CRASH_SIGNAL.match(signal[1]) else None
        elif self._process and (frame := _FRAME.match(line)):
            self._process.threads[0].add(native_frame(frame[2], frame[1]))
        else:
            return False
        return True
