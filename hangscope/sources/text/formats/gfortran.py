"""The backtrace that gfortran's runtime prints at a signal or an error. Its frames are gdb's."""

import re

from hangscope.sources.text.formats.gdb import Gdb
from hangscope.sources.text.frames import CRASH_SIGNAL

_SIGNAL = re.compile(r"Program received signal (SIG\w+):")
_ERROR = re.compile(r"Fortran runtime error: .{0,200}")
_START = re.compile(r"(Backtrace for this error|Error termination\. Backtrace):")
_FRAME = re.compile(r"#(\d{1,6}) +(0x[0-9a-fA-F]+( in [^(]*)?)$")


class Gfortran(Gdb):
    markers = ("Backtrace", " in ???")
    _error: str | None = None

    def feed(self, line: str) -> bool:
        if signal := _SIGNAL.match(line):
            self._error = signal[1] if CRASH_SIGNAL.match(signal[1]) else None
        elif error := _ERROR.match(line):
            self._error = error[0]
        elif _START.match(line):
            self.begin_process().fatal_error = self._error
        elif self.process and (frame := _FRAME.match(line)):
            self.add_frame(int(frame[1]), frame[2])
        else:
            return self.continue_frame(line)
        return True
