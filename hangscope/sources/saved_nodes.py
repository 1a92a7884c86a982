"""The nodes of a capture that is put together from files, each of which tells a part."""

from collections.abc import Hashable

from hangscope.model.capture import Library, Node, Process, Thread
from hangscope.model.recording.tables import Tables

_VENDORS_BY_FRAME = {"ompi_": "Open MPI", "opal_": "Open MPI", "c10d::": "PyTorch"}


class SavedNodes:
    def __init__(self) -> None:
        self._tables: dict[str, Tables] = {}
        self._processes: dict[Hashable, Process] = {}
        self._homes: dict[int, Tables] = {}

    def process(self, host: str, pid: int | None, rank: int | None, writer: str = "") -> Process:
        """Return the record of a process, and make it if it is new. An unknown pid is negative."""
        key = (host + writer, pid or -len(self._processes) - 1) if rank is None else rank
        if key not in self._processes:
            if host not in self._tables:
                self._tables[host] = Tables(Node(host, complete=False))
            process = Process(pid or -len(self._processes) - 1, rank=rank)
            process.role = "other" if rank is None else "rank"
            self._processes[key], self._homes[id(process)] = process, self._tables[host]
            self._tables[host].node.processes.append(process)
        return self._processes[key]

    def adopt(self, node: Node) -> None:
        """Take in processes that are known whole. Text can then only add to them."""
        self._tables[node.host] = tables = Tables(node)
        for process in node.processes:
            is_first = process.rank is not None and process.rank not in self._processes
            self._processes[process.rank if is_first else (node.host, process.pid)] = process
            self._homes[id(process)] = tables

    def tables_of(self, process: Process) -> Tables:
        return self._homes[id(process)]

    def finished(self) -> list[Node]:
        """Return the nodes. Each process gets a thread, and the library that its stack shows."""
        for process in self._processes.values():
            process.threads = process.threads or [Thread(process.pid)]
            process.library = process.library or _library(process, self.tables_of(process).node)
        return [tables.node for tables in self._tables.values()]


def _library(process: Process, node: Node) -> Library | None:
    main = process.threads[0]
    frames = [
        f for at in (main.stack, main.python_stack) if at is not None for f in node.stacks[at]
    ]
    if process.torch or any("/torch/" in (frame.file or "") for frame in frames):
        return Library("PyTorch")
    for start, vendor in _VENDORS_BY_FRAME.items():
        if any((frame.function or "").startswith(start) for frame in frames):
            return Library(vendor)
    return None
