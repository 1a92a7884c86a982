"""strace, with any of -f, -i, -n, -y, -Y and times. Only the last call of each process counts."""

import re
from dataclasses import dataclass, field

from hangscope.model.capture import File, Socket, Syscall
from hangscope.model.proctext import parse_file
from hangscope.model.syscall_names import CHILD_WAITS, EPOLLS, FD_FIRST, POLLS, SLEEPS
from hangscope.sources.text.records import SavedProcess, SavedThread
from hangscope.sources.text.stream import Stream, TextFormat

MAX_PROCESSES, MAX_FILES = 256, 1024
_LINE = re.compile(
    r"(?:\[pid +(\d{1,9})(?:<[^>]*>)?\] +|(\d{1,9})(?:<[^>]*>)? +)?"
    r"(?:[\d:.]{8,20} +)?(?:\(\+ *[\d.]+\) +)?(?:\[ *[0-9a-f?]{1,16}\] ){0,2}"  # time, -n and -i
    r"(?:([a-z_0-9]+)\((.*)|<\.\.\. (\w+) resumed>(.*)|(\+\+\+ .* \+\+\+)|--- (.*SIG.*) ---)"
)
# How a call that never returned ends, if strace was detached or killed while it waited.
_UNFINISHED = re.compile(r"<(unfinished|detached) \.\.\.>$|<\.\.\. resuming |^\d+(<.*>)?,$")
_PROGRAM = re.compile(r'^(?:\[pid +)?\d+<([\w.+-]+)>|\bexecve\("([^"]+)"')
_STOP = re.compile(r"stopped by (SIG(?:TTOU|TTIN|TSTP|STOP))|(SIGTTOU|SIGTTIN)\b")
_RESULT = re.compile(r"\) += (-?\d{1,10}|\?|0x[0-9a-f]+)(.*)$")
_FIRST_FD = re.compile(r"(\d{1,7})(?:<([^>]*)>)?(?:,|$|\)| <)")
_POLLED_FD = re.compile(r"\{fd=(\d{1,7})")
_ENDPOINT = re.compile(r'_port=htons\((\d{1,5})\).*?"([0-9a-f.:]+)"')
_PATH = re.compile(r'"([^"]+)"')
_PIPE = re.compile(r"\[(\d{1,7})\S*, (\d{1,7})")
_NO_TIMEOUT = re.compile(
    r"(?:, -1|\], \d+, NULL|, NULL, NULL, NULL|FUTEX_\w+(?:\|\w+)*, \d+, NULL)"
)
_WAITS = FD_FIRST | POLLS | CHILD_WAITS | SLEEPS | {"futex", "open", "openat", "pause"}
_WAITS |= {"restart_syscall"}  # what a wait with a timeout becomes when strace attaches


@dataclass
class _Traced:
    process: SavedProcess
    files: dict[int, File] = field(default_factory=dict)
    unfinished: str = ""  # the start of a call that another process's line cut short


class Strace(TextFormat):
    markers = (
        "poll(",
        "_wait(",
        "futex(",
        "connect(",
        "read(",
        "write(",
        "flock(",
        "fcntl(",
        " ...>",
        "--- SIG",
    )

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream)
        self._traced: dict[str | None, _Traced] = {}
        self._has_seen_a_result = False

    def feed(self, line: str) -> bool:
        found = _LINE.fullmatch(line)
        if not found:
            return self._note_attach(line)
        pid, name = found[1] or found[2], found[3] or found[5]
        traced = self._traced.get(pid)
        text = found[4] if found[3] else (traced.unfinished if traced else "") + (found[6] or "")
        result = _RESULT.search(text)
        # Source code has lines like a call that never returned, but none like one that did.
        is_first_line = self.stream.lines_seen == 1 and name in _WAITS and not text.endswith(";")
        self._has_seen_a_result |= bool(result or found[8] or _UNFINISHED.search(text))
        self._has_seen_a_result |= is_first_line and text.count("(") == text.count(")")
        if not self._has_seen_a_result or (not traced and len(self._traced) >= MAX_PROCESSES):
            return False
        if not traced:
            traced = self._traced[pid] = _Traced(self.stream.new_process(int(pid) if pid else None))
        if found[8]:
            if stop := _STOP.match(found[8]):
                traced.process.stopped_by = stop[1] or stop[2]
                traced.process.threads = traced.process.threads or [SavedThread()]
            elif found[8].startswith("SIGCONT"):
                traced.process.stopped_by = None
            return True
        traced.process.threads.clear()
        traced.process.stopped_by = None
        if program := _PROGRAM.search(line, 0, 300):
            traced.process.command = (program[1] or program[2],)
        if name:
            _follow_files(traced.files, name, text, result)
        # A wait that a signal cut short is still where the process was.
        if name in _WAITS and (not result or result[1] == "?"):
            traced.unfinished = text.removesuffix(" <unfinished ...>")
            _record_wait(traced, name, text)
        return True

    def finish(self) -> None:
        for traced in self._traced.values():
            self.stream.evidence.add_process(traced.process)

    def _note_attach(self, line: str) -> bool:
        is_attach = line.startswith("strace: Process ") and " attached" in line
        self._has_seen_a_result |= is_attach
        return is_attach


def _follow_files(
    files: dict[int, File], name: str, text: str, result: re.Match[str] | None
) -> None:
    first = _FIRST_FD.match(text)
    returned = int(result[1]) if result and result[1].isdecimal() else None
    if name == "close" and first:
        files.pop(int(first[1]), None)
    elif len(files) >= MAX_FILES:
        return
    elif name in ("open", "openat") and returned is not None and (path := _PATH.search(text)):
        files[returned] = parse_file(returned, path[1] if path[1][0] == "/" else f"/{path[1]}", "")
    elif name in ("pipe", "pipe2") and (ends := _PIPE.match(text)):
        for fd, is_writable in ((int(ends[1]), False), (int(ends[2]), True)):
            files[fd] = File(fd, "pipe", f"pipe:[{ends[1]}]", is_writable)
    elif name == "connect" and first and (endpoint := _ENDPOINT.search(text)):
        state = "ESTABLISHED" if result and result[1] != "?" else "SYN_SENT"
        socket = Socket("", f"{endpoint[2]}:{endpoint[1]}", state, lasting=True)
        files[int(first[1])] = File(int(first[1]), "socket", "socket", tcp=socket)
    elif first and first[2]:  # strace -y
        files[int(first[1])] = parse_file(int(first[1]), first[2], "")


def _record_wait(traced: _Traced, name: str, text: str) -> None:
    first = _FIRST_FD.match(text) if name in FD_FIRST else None
    fds = (int(first[1]),) if first else tuple(map(int, _POLLED_FD.findall(text)))
    may_time_out = name in POLLS | EPOLLS or name == "futex"
    is_sleep = name in SLEEPS or name == "restart_syscall"
    timed = is_sleep or (may_time_out and not _NO_TIMEOUT.search(text))
    name = "fcntl(F_SETLKW)" if name == "fcntl" and "SETLKW" in text else name
    traced.process.new_thread().syscall = Syscall(name, fds, timed)
    standard_input = {0: File(0, "device", "stdin")}
    known = standard_input | traced.files
    traced.process.files = [known[fd] for fd in fds if fd in known]
