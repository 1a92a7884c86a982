"""One node's capture, in order: list the job, sample it, watch it, and sample it again."""

import os
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from hangscope.model.capture import Library, Node, Process
from hangscope.model.environment import allowed_environment
from hangscope.model.recording.tables import Tables
from hangscope.model.roles import assign_roles
from hangscope.model.verbose import log
from hangscope.model.wire import Request

from ..deadline import each_within, within
from ..pace.data_files import last_written
from ..progress.launch_exits import LaunchExits
from ..progress.partners import Partners
from ..progress.polled_files import describe_polled_files
from ..progress.return_watchpoints import has_watchpoints
from ..progress.shared_memory import SharedMemory
from ..progress.ways_out import add_ways_out
from ..progress.work import WorkCounters
from ..runtimes.registry import find_interpreter, find_library, read_node
from ..target import procfs
from ..target.hidden_processes import hidden_processes
from ..target.live import open_file_of
from . import fabric, files, links, logs, machine, processes, sockets
from .discovery import find_job
from .node_sampler import NodeSampler

Result = TypeVar("Result")

READ_SECONDS = 5
SAMPLES_PER_WINDOW = 4
MAX_SAMPLES = 12
SLOW_FILESYSTEM = "A filesystem on this node may be hanging; check its mounts."
HIDDEN_BY_PROC = (
    "processes of the job are hidden, because /proc has hidepid and they forbid tracing",
    "Remove setuid or setcap from the program, or ask root to attach.",
)
NO_TCP_COUNTS = "Have tcp_diag loaded, and run the ranks in the node's own network namespace."


class NodeCapture:
    """Making one lists the job's processes. `node` is a whole report after each method."""

    def __init__(self, host: str, request: Request) -> None:
        self.request, self._began = request, time.monotonic()
        self.node = Node(host)
        self._tables = Tables(self.node)
        self._sampler = NodeSampler(self._tables, request.with_source, request.source_folders)
        socket_tables = sockets.SocketTables()
        candidates, self.daemons = find_job(request.uid, host, request.selector, socket_tables)
        self._environments = {c.pid: c.environment for c in candidates}
        self.node.processes = [processes.describe(candidate) for candidate in candidates]
        self.node.complete = not any(c.blocked or c.hidden for c in candidates)
        if hidden_processes(candidates, request.selector):
            self.node.complete = False
            self._tables.gap(*HIDDEN_BY_PROC)

        self._mappings = self._each("memory map", lambda p: procfs.code_and_shared_mappings(p.pid))
        libraries = self._each("MPI library", self._library_of)
        for process in self.node.processes:
            process.library = libraries.get(process.pid)
        assign_roles(self.node.processes, self._environments, lambda p: p.library is not None)
        self._launches = LaunchExits(self.node.processes if request.window else [])
        for process, candidate in zip(self.node.processes, candidates, strict=True):
            allowed = allowed_environment(candidate.environment)
            process.environment = self._tables.index(self.node.environments, allowed)
            process.limits = self._tables.index(self.node.limits, processes.limits(process.pid))
            if candidate.blocked:
                self._tables.gap("no environment: reading it blocked", SLOW_FILESYSTEM, process)
        self._any_pid = next((p.pid for p in self._ranks()), os.getpid())
        log.debug("listed %d processes, of which %d are ranks", len(candidates), len(self._ranks()))
        self._list_files(socket_tables)
        self.node.machine = self._once(
            "node details", lambda: machine.describe_machine(self._any_pid)
        )
        if self.node.machine and request.tries_watchpoint:
            self.node.machine.has_watchpoints = has_watchpoints()

    def take_first_sample(self) -> None:
        """Reads the logs, stacks and calls, and starts the window if there is one."""
        start = time.monotonic()
        self._read_logs()
        readers = {pid: find_interpreter(mappings) for pid, mappings in self._mappings.items()}
        interpreters = {pid: reader for pid, reader in readers.items() if reader}
        self._sampler.first_sample(self.request.seconds, interpreters, not self.request.window)
        self._add_waits()
        if self.request.window:
            mappings = {p.pid: self._mappings.get(p.pid, []) for p in self._ranks()}
            self._shared = self._once("shared memory", lambda: SharedMemory(mappings))
            self._traffic = sockets.tcp_traffic(self._environments, self._sockets)
            self._counters = self._once("fabric counters", fabric.read_counters) or {}
            self._work = {p.pid: WorkCounters(p) for p in self.node.processes}
            self._sampler.start_window()
            self._start = time.monotonic()
        # Inside the window, so that its end shows whether the answers still hold.
        allowed = self.request.seconds * (1.8 if self.request.window else 1)
        left = start + allowed - time.monotonic()
        self._sampler.ask_interpreters(left, is_last=not self.request.window)
        if not self.request.window:
            read_node(self._tables)

    def watch(self, finish: threading.Event) -> None:
        """Samples until `finish` is set, then once more, and records what changed."""
        profiler = self._sampler.start_profile(self.request.window)
        for _ in range(MAX_SAMPLES):
            if finish.wait(self.request.window / SAMPLES_PER_WINDOW * 1.05):
                break
            self._sampler.sample(self.request.seconds, finish)
        finish.wait()
        profiler.stop()
        self._sampler.last_sample(self.request.seconds)
        if self._shared:
            self.node.shared_activity = self._once("shared memory", self._shared.activity)
        counters = self._once("fabric counters", fabric.read_counters) or {}
        traffic = fabric.traffic_between(self._counters, counters)
        self.node.fabric_packets, self.node.fabric_watched = traffic
        self._note_newcomers()
        self._compare_files()
        self._add_waits()
        for process in self.node.processes:
            self._work[process.pid].record(process)
            add_ways_out(process)
            process.limits = self._tables.index(self.node.limits, processes.limits(process.pid))
            process.exit_status = processes.exit_status(process.pid)
        self._read_logs()
        self._once("partners of waits", Partners(self.node.processes, sockets.unix_peers).record)
        self.node.window = round(time.monotonic() - self._start, 2)
        self._sampler.ask_interpreters(self.request.seconds / 4, is_last=True)
        # On a slow node the profile must give way, or the whole report would come too late.
        left = self._began + self.request.window + 2.4 * self.request.seconds - time.monotonic()
        self._sampler.record_profile(profiler, min(left, self.request.seconds / 2))
        self.node.data_files = last_written(self.node.processes)
        self._once("polled files", lambda: describe_polled_files(self.node.processes))
        read_node(self._tables)

    def close(self) -> None:
        self._sampler.close()

    def _note_newcomers(self) -> None:
        now = find_job(self.request.uid, self.node.host, self.request.selector).processes
        self._launches.stop()
        # A script's `sleep` can be no rank, and can serve no wait.
        new = [found for found in now if found.pid not in self._environments]
        self.node.newcomers = sum(found.stat.name != "sleep" for found in new)
        launchers = self._launches.launchers | {found.pid for found in new if found.launches}
        self.node.new_launchers = len(launchers - self._environments.keys())
        self.node.launch_exits = list(self._launches.statuses)

    def _library_of(self, process: Process) -> Library | None:
        return find_library(self._mappings.get(process.pid, []), partial(open_file_of, process.pid))

    def _ranks(self) -> list[Process]:
        return [process for process in self.node.processes if process.role == "rank"]

    def _list_files(self, socket_tables: sockets.SocketTables) -> None:
        self._sockets = socket_tables.of(self._environments)
        for process in self.node.processes:
            process.files, process.file_count = files.open_files(process.pid, self._sockets)
            if process.file_count > files.MAX_FILES:
                what = f"only the first {files.MAX_FILES} open files are listed"
                self._tables.gap(what, "Look for a leak of file descriptors.", process)
        self._each("stdin", lambda p: files.mark_directory_stdin(p.pid, p.files))

    def _compare_files(self) -> None:
        earlier = self._sockets
        self._list_files(sockets.SocketTables())
        traffic = sockets.tcp_traffic(self._environments, self._sockets)
        for process in self.node.processes:
            for file in process.files:
                if file.tcp:
                    before = earlier.get(file.target)
                    moved = max(0, traffic.get(file.target, 0) - self._traffic.get(file.target, 0))
                    lasting = bool(before and before.state == file.tcp.state)
                    file.tcp = replace(file.tcp, moved=moved, lasting=lasting)
                    is_counted = file.target in traffic or file.target in self._traffic
                    if lasting and file.tcp.state == "ESTABLISHED" and not is_counted:
                        file.tcp = replace(file.tcp, uncounted=True)
                        self._tables.gap("no TCP byte counts", NO_TCP_COUNTS, process)

    def _add_waits(self) -> None:
        """The files, locks and mounts that the sampled syscalls lead to."""
        paths = {"/dev/shm/.", "/tmp/."}
        links.resolve_blocked_paths(self.node.processes)
        for process in self.node.processes:
            calls = [thread.syscall for thread in process.threads if thread.syscall]
            unlisted = {fd for call in calls for fd in call.fds} - {f.fd for f in process.files}
            process.files += files.describe_files(process.pid, sorted(unlisted), self._sockets)
            paths |= {file.target for file in process.files if file.kind == "file"}
            paths |= {call.path for call in calls if call.path and call.path.startswith("/")}
        self.node.lock_waits = files.lock_waits(set(self._environments))
        if self.node.machine:
            self.node.machine.mounts = machine.mounts_in_use(self._any_pid, paths)

    def _read_logs(self) -> None:
        paths = logs.log_paths(self.request.outputs, self.node.processes, self._environments)
        # The last words of a job that has just ended are still in the files that it had open.
        paths = {known.path: known.path for known in self.node.logs} | paths
        environment = self._environments.get(self._any_pid, {})
        closed = self._once(
            "debug logs", lambda: logs.closed_debug_logs(self._any_pid, environment)
        )
        opened = {os.path.basename(name) for name in paths}
        paths |= {n: p for n, p in (closed or {}).items() if os.path.basename(n) not in opened}
        self.node.logs = []
        outputs = logs.output_names(self.request.outputs, self.node.processes)
        read = each_within(READ_SECONDS, lambda n: logs.read_live(paths[n], n in outputs), paths)
        for name, found in read.items():
            if isinstance(found, TimeoutError):
                self._tables.gap(f"no log {name}: {found}", SLOW_FILESYSTEM)
            elif isinstance(found, Exception):
                log.debug("could not read the log %s: %s", name, found)
            else:
                found.path = name
                self.node.logs.append(found)

    def _each(self, what: str, read: Callable[[Process], Result]) -> dict[int, Result]:
        by_pid = {process.pid: process for process in self.node.processes}
        results = {}
        for pid, result in each_within(READ_SECONDS, lambda pid: read(by_pid[pid]), by_pid).items():
            if isinstance(result, Exception):
                self._tables.gap(f"no {what}: {result}", SLOW_FILESYSTEM, by_pid[pid])
            else:
                results[pid] = result
        return results

    def _once(self, what: str, read: Callable[[], Result]) -> Result | None:
        result = within(2 * READ_SECONDS, read)
        if isinstance(result, PermissionError):
            log.debug("could not read the %s: %s", what, result)
            return None  # the gap about stacks names the cause
        if isinstance(result, Exception):
            self._tables.gap(f"no {what}: {result}", SLOW_FILESYSTEM)
            return None
        return result
