"""Signs of work that leave a stack as it is: bytes moved, fresh memory and short children."""

from hangscope.model.capture import Process
from hangscope.model.proctext import parse_fields, parse_file, parse_stat

from ..target import procfs
from .counters import TICKS_PER_SECOND


class WorkCounters:
    """One process's totals at the start of the window."""

    def __init__(self, process: Process) -> None:
        self._io, self._memory = _io_bytes(process.pid), _private_memory(process.pid)
        self._children_cpu_ms = _children_cpu_ms(process.pid)
        self._positions = {
            (file.fd, file.target): _position(process.pid, file.fd, file.target)
            for file in process.files
            if file.position is not None
        }

    def record(self, process: Process) -> None:
        """Fills in what has changed since. Its files must have been listed afresh."""
        process.total_io_bytes = _io_bytes(process.pid)
        process.io_bytes = max(0, process.total_io_bytes - self._io)
        process.memory_growth = max(0, _private_memory(process.pid) - self._memory)
        process.total_children_cpu_ms = _children_cpu_ms(process.pid)
        process.children_cpu_ms = max(0, process.total_children_cpu_ms - self._children_cpu_ms)
        for file in process.files:
            before = self._positions.get((file.fd, file.target))
            if before is not None and file.position is not None:
                file.advanced = max(0, file.position - before)


def _children_cpu_ms(pid: int) -> int:
    stat = parse_stat(procfs.read(f"/proc/{pid}/stat"))
    return 1000 * stat.children_ticks // TICKS_PER_SECOND if stat else 0


def _io_bytes(pid: int) -> int:
    fields = parse_fields(procfs.read(f"/proc/{pid}/io"))
    return int(fields.get("rchar", 0)) + int(fields.get("wchar", 0))


def _private_memory(pid: int) -> int:
    """Anonymous pages only: our own reads bring pages of files in."""
    kibibytes = parse_fields(procfs.read(f"/proc/{pid}/status")).get("RssAnon", "0")
    return 1024 * int(kibibytes.split()[0])


def _position(pid: int, fd: int, target: str) -> int | None:
    return parse_file(fd, target, procfs.read(f"/proc/{pid}/fdinfo/{fd}")).position
