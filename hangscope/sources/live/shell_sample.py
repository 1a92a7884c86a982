"""From the text of /proc, read once or twice, to processes and threads."""

import re
from collections import defaultdict

from msgspec.structs import replace

from hangscope.model.capture import (
    File,
    Library,
    Machine,
    Node,
    Process,
    Socket,
    Syscall,
    Thread,
)
from hangscope.model.mpi_names import is_core_library
from hangscope.model.proctext import (
    mounts_holding,
    parse_fields,
    parse_file,
    parse_stat,
    parse_syscall,
    parse_tcp,
)
from hangscope.model.roles import assign_roles
from hangscope.model.selection import Candidate, daemons_among, select
from hangscope.model.syscalls import decode_syscall
from hangscope.model.wire import Daemon, Request

TICKS_PER_SECOND = 100


class Sample:
    def __init__(self) -> None:
        self._lines: dict[str, list[str]] = defaultdict(list)
        self._numbers: dict[str, set[int]] = defaultdict(set)

    def add(self, path: str, line: str) -> None:
        self._lines[path].append(line)
        for number in re.finditer(r"(?:^|/)([0-9]{1,9})(?=/|$)", path):
            self._numbers[path[: number.start()]].add(int(number[1]))

    def lines(self, path: str) -> list[str]:
        return self._lines.get(path, [])

    def text(self, path: str) -> str:
        return "".join(f"{line}\n" for line in self.lines(path))

    def numbered_entries(self, folder: str) -> list[int]:
        return sorted(self._numbers.get(folder, ()))

    def number(self, path: str, label: str = "") -> float:
        found = re.search(rf"^{label}\s*([0-9]{{1,18}}(\.[0-9]+)?)", self.text(path), re.MULTILINE)
        return float(found[1]) if found else 0


def node_from(host: str, request: Request, first: Sample, last: Sample) -> Node:
    """Build a node from the script's two samples, which are the same one if there was no window."""
    candidates = select(_candidates(first), host, request.selector)
    now = {candidate.pid for candidate in select(_candidates(last), host, request.selector)}
    node = Node(
        host,
        window=round(max(0, last.number("uptime") - first.number("uptime")), 2),
        # It shows too little to prove that a rank is gone.
        complete=False,
        newcomers=len(now - {candidate.pid for candidate in candidates}),
        processes=[_process(candidate, first, last) for candidate in candidates],
    )
    environments = {candidate.pid: candidate.environment for candidate in candidates}
    assign_roles(node.processes, environments, lambda process: process.library is not None)
    _add_sockets(node, first, last)
    opened = {f.target for process in node.processes for f in process.files if f.kind == "file"}
    node.machine = Machine(
        last.text("architecture").strip(),
        kernel=last.text("sys/kernel/osrelease").strip(),
        mounts=mounts_holding(last.text("mounts"), opened),
    )
    return node


def daemons_from(host: str, request: Request, sample: Sample) -> list[Daemon]:
    candidates = _candidates(sample)
    return daemons_among(candidates, select(candidates, host, request.selector))


def _candidates(sample: Sample) -> dict[int, Candidate]:
    candidates = {}
    sockets = _sockets(sample)
    for pid in sample.numbered_entries(""):
        if stat := parse_stat(sample.text(f"{pid}/task/{pid}/stat")):
            settings = (line.partition("=") for line in sample.lines(f"{pid}/environ"))
            fds = sample.numbered_entries(f"{pid}/fd")
            links = [link for fd in fds for link in sample.lines(f"{pid}/fd/{fd}")]
            candidates[pid] = Candidate(
                pid,
                stat,
                parse_fields(sample.text(f"{pid}/task/{pid}/status")),
                sample.lines(f"{pid}/cmdline"),
                {name: value for name, _, value in settings},
                blocked=not sample.lines(f"{pid}/answered"),
                hidden=stat.state not in "ZX" and not fds,
                connections=[(s.local, s.remote) for s in map(sockets.get, links) if s],
                cgroup=sample.text(f"{pid}/cgroup"),
                parent_title=sample.text(f"title/{stat.parent}"),
            )
    return candidates


def _process(candidate: Candidate, first: Sample, last: Sample) -> Process:
    pid, stat = candidate.pid, candidate.stat
    tids = sorted(first.numbered_entries(f"{pid}/task"), key=lambda tid: tid != pid)
    threads = [_thread(f"{pid}/task/{tid}", tid, first, last) for tid in tids]
    fds = last.numbered_entries(f"{pid}/fd")
    return Process(
        pid,
        stat.parent,
        stat.name,
        command=tuple(candidate.command),
        state=threads[0].state,
        age_seconds=max(0, int(last.number("uptime") - stat.start_ticks / TICKS_PER_SECOND)),
        dumping_core=candidate.status.get("CoreDumping") == "1",
        library=_library(first.lines(f"{pid}/maps")),
        threads=threads,
        files=[_file(pid, fd, last) for fd in fds],
        file_count=len(fds),
    )


def _library(mappings: list[str]) -> Library | None:
    paths = [f"/{line.partition(' /')[2]}" for line in mappings]
    if core := next(filter(is_core_library, paths), None):
        return Library("MPI", path=core)
    return next((Library("PyTorch", path=path) for path in paths if "libtorch" in path), None)


def _file(pid: int, fd: int, sample: Sample) -> File:
    target = sample.lines(f"{pid}/fd/{fd}") or [""]
    return parse_file(fd, target[0], sample.text(f"{pid}/fdinfo/{fd}"))


def _thread(task: str, tid: int, first: Sample, last: Sample) -> Thread:
    before, after = (parse_stat(sample.text(f"{task}/stat")) for sample in (first, last))
    if not before or not after:
        return Thread(tid, state="X")
    states = [after.state] if first is last else [before.state, after.state]
    ticks = after.user_ticks + after.system_ticks - before.user_ticks - before.system_ticks
    sleeps = [s.number(f"{task}/status", "voluntary_ctxt_switches:") for s in (first, last)]
    return Thread(
        tid,
        after.name,
        after.state,
        last.text(f"{task}/wchan").strip().lstrip("0") or None,
        _syscall(last.text(f"{task}/syscall"), last.text("architecture").strip()),
        samples=len(states),
        samples_running=states.count("R"),
        cpu_ms=1000 * ticks // TICKS_PER_SECOND,
        wakeups=int(sleeps[1] - sleeps[0]),
    )


def _syscall(text: str, architecture: str) -> Syscall | None:
    """Decode a thread's syscall from its registers alone, since the script reads no memory."""
    raw = parse_syscall(text)
    return raw and decode_syscall(raw, architecture, lambda _address, _size: b"")


def _sockets(sample: Sample) -> dict[str, Socket]:
    return parse_tcp(sample.text("net/tcp") + sample.text("net/tcp6"))


def _add_sockets(node: Node, first: Sample, last: Sample) -> None:
    before, after = _sockets(first), _sockets(last)
    for process in node.processes:
        for file in process.files:
            if socket := after.get(file.target):
                earlier = before.get(file.target) if first is not last else None
                file.tcp = replace(socket, lasting=bool(earlier and earlier.state == socket.state))
