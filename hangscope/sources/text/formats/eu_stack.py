"""elfutils' eu-stack, with or without -m and -s. Its frames are a plainer form of gdb's."""

import re

from hangscope.sources.text.formats.gdb import Gdb

_PROCESS = re.compile(r"PID (\d{1,9}) - (process|core)$")
_THREAD = re.compile(r"TID (\d{1,9}):$")
_FRAME = re.compile(r"#(\d{1,6}) +(0x[0-9a-f]+(?! +in ).*)")
_SOURCE = re.compile(r"([^\s:]+:\d{1,9})(:\d{1,9})?$")


class EuStack(Gdb):
    markers = ("TID ",)

    def feed(self, line: str) -> bool:
        if process := _PROCESS.match(line):
            self.begin_process(int(process[1]))
        elif thread := _THREAD.match(line):
            if self.stream.heading and self.process and self.process.threads:
                self.begin_process()
            self.begin_thread(int(thread[1]))
        elif self.thread and (frame := _FRAME.match(line)):
            self.add_frame(int(frame[1]), frame[2])
        elif self.thread and (source := _SOURCE.match(line)):
            return self.continue_frame(f"at {source[1]}")
        else:
            return self.continue_frame(line)
        return True
