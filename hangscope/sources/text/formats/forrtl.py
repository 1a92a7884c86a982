"""The traceback of Intel's Fortran runtime."""

import re

from hangscope.sources.text.frames import native_frame
from hangscope.sources.text.records import SavedThread
from hangscope.sources.text.stream import Stream, TextFormat

_ERROR = re.compile(r"forrtl: (severe|error) \((\d+)\): (.{0,200})")
_HEADING = re.compile(r"Image +PC +Routine +Line +Source")
_FRAME = re.compile(r"(\S+) +[0-9A-F]{8,16} +(\S+) +(\d+|Unknown) +(\S+)$")
_ENDED_FROM_OUTSIDE = ("69", "78", "79")  # SIGINT, SIGTERM and SIGQUIT


class Forrtl(TextFormat):
    markers = ("forrtl: ", "Routine ")

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream)
        self._thread: SavedThread | None = None
        self._error: str | None = None

    def feed(self, line: str) -> bool:
        if error := _ERROR.match(line):
            self._error = None if error[2] in _ENDED_FROM_OUTSIDE else error[3]
        elif _HEADING.match(line):
            process = self.new_process()
            process.fatal_error, self._thread = self._error, process.new_thread()
        elif self._thread and (frame := _FRAME.match(line)):
            image, routine, number, source = frame.groups()
            file = None if source == "Unknown" else source
            self._thread.add(native_frame(routine, image, file, number))
        else:
            return False
        return True
