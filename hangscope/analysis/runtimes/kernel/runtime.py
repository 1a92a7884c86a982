"""The waits of threads that are blocked in a syscall."""

import os
from collections.abc import Callable, Iterator
from functools import partial

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Wait
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import ProcessState
from hangscope.analysis.runtimes.kernel.children import child_facts
from hangscope.analysis.runtimes.kernel.futex_waits import FutexWaits, KernelFrames
from hangscope.analysis.runtimes.kernel.network import network_facts
from hangscope.analysis.runtimes.kernel.resource_facts import resource_facts
from hangscope.analysis.runtimes.kernel.resource_waits import ResourceWaits
from hangscope.analysis.runtimes.runtime import Runtime
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter, Waiters
from hangscope.model.capture import File, Socket, Syscall
from hangscope.model.syscall_names import CHILD_WAITS, EPOLLS, POLLS, READS, WRITES

_FOR_CHILDREN = ("child", "pipe-read", "semaphore")


class Kernel(Runtime):
    frames = KernelFrames()

    def __init__(self, launch: Launch, waiters: Waiters) -> None:
        super().__init__(launch, waiters)
        self._resources = ResourceWaits(waiters)
        self._futexes = FutexWaits(waiters)

    def take(self, waiter: Waiter) -> bool:
        syscall = waiter.thread.syscall or Syscall("")
        file = waiter.state.file(syscall.fds[0]) if syscall.fds else None
        if waiter.thread.is_uninterruptible:
            label = syscall.path or (file.target if file else "the kernel")
            self._resources.add("disk", waiter, label)
        elif syscall.name in ("flock", "fcntl(F_SETLKW)"):
            self._add_lock(waiter, file)
        elif syscall.name in CHILD_WAITS:
            children = self.launch.children(waiter.state)
            awaited = [child for child in children if child.process.pid == syscall.child]
            is_complete = bool(awaited) or not waiter.state.node.newcomers
            self._resources.add("child", waiter, "a child", awaited or children, closed=is_complete)
        elif syscall.name == "futex" and self._partners(waiter):
            self._add_semaphore(waiter)
        elif syscall.name == "futex":
            self._futexes.add(waiter, syscall)
        elif syscall.name in READS | WRITES | POLLS | EPOLLS:
            self._add_descriptors(waiter, syscall)
        return True

    def waits(self) -> Iterator[Wait]:
        yield from self._resources.waits()
        yield from self._futexes.waits

    def facts(self, analysis: WaitAnalysis) -> Iterator[Fact]:
        records = self._resources.records
        yield from resource_facts(analysis, records)
        yield from child_facts(analysis, [r for r in records if r.kind in _FOR_CHILDREN])
        yield from self._futexes.facts(analysis)
        yield from network_facts(analysis)

    def _add_lock(self, waiter: Waiter, file: File | None) -> None:
        node, pid = waiter.state.node, waiter.state.process.pid
        label = f"a lock on {os.path.basename(file.target)}" if file else "a file lock"
        blocker = next((wait for wait in node.lock_waits if wait.waiter == pid), None)
        holder = blocker and self.launch.process_with_pid(node.host, blocker.holder)

        def holds_it(held: File) -> bool:
            return bool(file and held.lock and held.target == file.target and held is not file)

        if holder:
            sharers = self._sharers(holder, holds_it)
            self._resources.add("lock", waiter, label, [holder], sharers, closed=True)
        elif blocker and blocker.holder_name:
            label += f", held by {blocker.holder_name} (pid {blocker.holder}) outside the job"
            self._resources.add("lock", waiter, label)
        else:
            # The kernel names no holder on another node, or of an open file description's lock.
            holders = [
                other
                for other in self.launch.processes
                for held in other.process.files
                if holds_it(held)
            ]
            ranks = [other for other in holders if other.rank is not None]
            sharers = [other for other in holders if ranks and other.rank is None]
            # Only flock always takes the whole file, so that any holder is in the way.
            is_whole = waiter.thread.syscall is not None and waiter.thread.syscall.name == "flock"
            wait = self._resources.add("lock", waiter, label, ranks or holders, sharers, is_whole)
            wait.inferred = wait.targets
            wait.unread = None if is_whole or not holders else "which ranges of the file are locked"

    def _sharers(self, holder: ProcessState, fits: Callable[[File], bool]) -> list[ProcessState]:
        """The processes beside a holder that are no ranks, and have the same thing open."""
        beside = (s for s in self.launch.by_host[holder.node.host] if s is not holder)
        return [s for s in beside if s.rank is None and any(map(fits, s.process.files))]

    def _add_semaphore(self, waiter: Waiter) -> None:
        """Any process that has it may post it. An event is also how processes stand by."""
        state = waiter.state
        partners = self._partners(waiter) or []
        label = "a lock or semaphore that processes share"
        is_closed = waiter.thread.site.wait_name != "Event.wait"
        self._resources.add("semaphore", waiter, label, [*partners, state], closed=is_closed)

    def _partners(self, waiter: Waiter) -> list[ProcessState] | None:
        """Returns the other processes that could end a wait, if all of them were found."""
        pids = waiter.thread.thread.partners
        found = [self.launch.process_with_pid(waiter.state.node.host, pid) for pid in pids or ()]
        return list(filter(None, found)) if pids is not None and all(found) else None

    def _add_descriptors(self, waiter: Waiter, syscall: Syscall) -> None:
        state = waiter.state
        files, writing = state.awaited_files(syscall), syscall.name in WRITES
        if not files and "pipe_write" in (waiter.thread.thread.wchan or ""):
            self._resources.add("pipe-write", waiter, "a pipe")
        elif len(files) == 1 and not writing and _is_input(state, files[0]):
            self._resources.add("stdin", waiter, "input on stdin")
        # A launcher's event loop waits for everything, and so for nothing in particular.
        elif writing or state.process.role != "launcher":
            for file in files:
                self._add_file(waiter, file, writing, is_polled=syscall.name in POLLS | EPOLLS)

    def _add_file(self, waiter: Waiter, file: File, is_writing: bool, is_polled: bool) -> None:
        state = waiter.state
        if file.kind == "pipe":
            kind, what = ("pipe-write", "room in") if file.writable else ("pipe-read", "data from")
            label = f"{what} the pipe on fd {file.fd}"
            self._add_far_end(kind, waiter, label, self._other_ends(state, file), is_polled)
        elif file.kind == "socket" and (partners := self._partners(waiter)):
            kind, what = ("pipe-write", "room in") if is_writing else ("pipe-read", "data from")
            self._add_far_end(
                kind, waiter, f"{what} the socket on fd {file.fd}", partners, is_polled
            )
        elif file.tcp:
            peer = self.launch.peer_of(state, file.tcp)
            label = f"the connection to {file.tcp.remote}"
            is_far_end = partial(_is_other_end, file.tcp)
            sharers = self._sharers(peer, is_far_end) if peer else []
            far_ends = filter(is_far_end, peer.process.files if peer else ())
            is_closed = not any(end.tcp and end.tcp.held_outside for end in far_ends)
            self._resources.add(
                "connection", waiter, label, [peer] if peer else [], sharers, closed=is_closed
            )
            if state.node.window and file.tcp.has_timeout is not False and not is_polled:
                self._resources.may_time_out.add(waiter)
        else:
            self._resources.may_end.add(waiter)

    def _add_far_end(
        self, kind: str, waiter: Waiter, label: str, ends: list[ProcessState], is_polled: bool
    ) -> None:
        partners = self._partners(waiter)
        # A loop that watches only descriptors of its own waits for a signal or a thread.
        is_closed = partners is not None and bool(partners or not is_polled)
        self._resources.add(kind, waiter, label, ends, closed=is_closed)

    def _other_ends(self, state: ProcessState, pipe: File) -> list[ProcessState]:
        ends = [
            other
            for other in self.launch.by_host[state.node.host]
            for file in other.process.files
            if file.target == pipe.target and file.writable != pipe.writable
        ]
        return list(dict.fromkeys([other for other in ends if other is not state] or ends))


def _is_other_end(socket: Socket, file: File) -> bool:
    return bool(file.tcp and (file.tcp.local, file.tcp.remote) == (socket.remote, socket.local))


def _is_input(state: ProcessState, file: File) -> bool:
    """A child's stdin is often a pipe from its parent, which is no wait for a person."""
    is_own = state.rank is not None or file.kind != "pipe"
    return is_own and (file.fd == 0 or file.target == "/dev/tty")
