"""The edges of threads that wait in the kernel: locks, pipes, mutexes, children, connections."""

import os
import re
from typing import NamedTuple

from hangscope.analysis.activity import WANTS_GIL, Member, Status, Strand, may_act_for_user
from hangscope.analysis.waitgraph import Vertex, WaitGraph, Waitpoint
from hangscope.analysis.world import World
from hangscope.model.capture import File, Syscall
from hangscope.model.syscall_names import CHILD_WAITS, EPOLLS, POLLS, READS, WRITES

_IN_MUTEX = re.compile(r"pthread_mutex_\w*lock|__lll_lock_wait")
_IN_JOIN = re.compile(r"pthread_\w*join|std::thread::join|^\? \(libc\.[^<]*< \? \(libc\.")
IN_DATALOADER = re.compile(r"_try_get_data \(dataloader\.py\)")


class KernelWait(NamedTuple):
    kind: str  # lock, pipe-write, pipe-read, stdin, disk, child, connection, mutex, gil or thread
    member: Member
    strand: Strand
    vertex: Vertex
    label: str
    holders: tuple[Member, ...] = ()
    file: File | None = None


class KernelWaits:
    """Follows each chain from a rank outwards, so only what a rank depends on enters the graph."""

    def __init__(self, world: World, graph: WaitGraph) -> None:
        self._world, self._graph = world, graph
        self.waits: list[KernelWait] = []
        self.strands: dict[Vertex, tuple[Member, Strand]] = {}  # all but ranks

    def add(self, vertex: Vertex, member: Member, strand: Strand) -> None:
        self._graph.wait(vertex, [])
        syscall = strand.syscall or Syscall("")
        if strand.thread.state == "D" and not strand.thread.wakeups:
            self._add_disk(vertex, member, strand, syscall)
            return
        if WANTS_GIL.search(strand.site.names):
            holders = [s for s in member.strands() if s.thread.holds_gil and s is not strand]
            self._add_threads("gil", "the GIL", vertex, member, strand, holders)
            return
        if syscall.timed:
            self._graph.may_give_up.add(vertex)
        if syscall.name in ("flock", "fcntl(F_SETLKW)"):
            self._add_lock(vertex, member, strand, syscall)
        elif syscall.name in CHILD_WAITS or IN_DATALOADER.search(strand.site.names):
            children = self._world.children(member)
            awaited = [child for child in children if child.process.pid == syscall.child]
            self._record("child", vertex, member, strand, "a child", awaited or children)
        elif syscall.name == "futex":
            self._add_futex(vertex, member, strand, syscall)
        elif syscall.name in READS | WRITES | POLLS | EPOLLS:
            self._add_descriptors(vertex, member, strand, syscall)

    def vertex_of(self, member: Member, strand: Strand | None = None) -> Vertex:
        """Adds what a helper process or thread waits for, the first time that it is named."""
        strand = strand or member.lead
        is_lead = strand.thread is member.lead.thread
        if is_lead and member.rank is not None:
            return member.rank
        label = member.name if is_lead else f"thread {strand.thread.tid} of {member.name}"
        vertex = Waitpoint(
            "process" if is_lead else "thread", (member.node.host, strand.thread.tid), label
        )
        if vertex not in self.strands:
            self.strands[vertex] = member, strand
            if strand.status == Status.BLOCKED:
                self.add(vertex, member, strand)
            # Any other thread of a helper may be the one to act.
            if is_lead and len(member.process.threads) > 1:
                self._graph.may_give_up.add(vertex)
        return vertex

    def _record(
        self,
        kind: str,
        vertex: Vertex,
        member: Member,
        strand: Strand,
        label: str,
        holders: list[Member],
        file: File | None = None,
        inferred: bool = False,
    ) -> None:
        self.waits.append(KernelWait(kind, member, strand, vertex, label, tuple(holders), file))
        point = Waitpoint(kind, (vertex, label), label)
        self._graph.wait(vertex, [point], any_of=True)
        targets = [self.vertex_of(holder) for holder in holders]
        self._graph.wait(point, targets, any_of=kind != "lock", inferred=inferred)
        # Locks and descriptors belong to a process, so a thread that never calls MPI may serve.
        others = (s for h in holders for s in h.strands() if s is not h.lead and s is not strand)
        if any(map(may_act_for_user, others)):
            self._graph.may_give_up.add(point)

    def _add_disk(self, vertex: Vertex, member: Member, strand: Strand, syscall: Syscall) -> None:
        file = member.file(syscall.fds[0]) if syscall.fds else None
        label = syscall.path or (file.target if file else "the kernel")
        self._record("disk", vertex, member, strand, label, [], file)

    def _add_lock(self, vertex: Vertex, member: Member, strand: Strand, syscall: Syscall) -> None:
        file = member.file(syscall.fds[0]) if syscall.fds else None
        label = f"a lock on {os.path.basename(file.target)}" if file else "a file lock"
        blocker = next((w for w in member.node.lock_waits if w.waiter == member.process.pid), None)
        holder = blocker and self._world.member_with_pid(member.node.host, blocker.holder)
        if holder:
            self._record("lock", vertex, member, strand, label, [holder], file)
        elif blocker and blocker.holder_name:
            label += f", held by {blocker.holder_name} (pid {blocker.holder}) outside the job"
            self._record("lock", vertex, member, strand, label, [], file)
        else:
            # The kernel names no holder on another node, or of an open file description's lock.
            holders = [
                other
                for other in self._world.members
                for held in other.process.files
                if file and held.lock and held.target == file.target and held is not file
            ]
            holders = [other for other in holders if other.rank is not None] or holders
            self._record("lock", vertex, member, strand, label, holders, file, inferred=True)
            if len(holders) > 1:  # they may hold other ranges of the file
                self._graph.any_of.update(self._graph.targets(vertex))

    def _add_futex(self, vertex: Vertex, member: Member, strand: Strand, syscall: Syscall) -> None:
        strands = member.strands()
        owners = [other for other in strands if other.thread.tid == syscall.owner]
        if owners and _IN_MUTEX.search(strand.site.names):
            self._add_threads("mutex", "a mutex", vertex, member, strand, owners)
        elif owners and _IN_JOIN.search(strand.site.names):
            self._add_threads("thread", "the end of a thread", vertex, member, strand, owners)
        else:
            # A condition variable or a Python lock has no owner. Any other thread may signal it.
            others = [s for s in strands if s.thread is not strand.thread and s.site.has_user_code]
            self._add_threads("signal", "another thread", vertex, member, strand, others)
            if not strand.thread.holds_gil:
                self._graph.may_give_up.add(vertex)

    def _add_threads(
        self,
        kind: str,
        label: str,
        vertex: Vertex,
        member: Member,
        strand: Strand,
        on: list[Strand],
    ) -> None:
        self.waits.append(KernelWait(kind, member, strand, vertex, label))
        targets = [self.vertex_of(member, other) for other in on]
        self._graph.wait(vertex, targets, any_of=True, inferred=kind == "signal")

    def _add_descriptors(
        self, vertex: Vertex, member: Member, strand: Strand, syscall: Syscall
    ) -> None:
        files = awaited_files(member, syscall)
        writing = syscall.name in WRITES
        if not files and "pipe_write" in (strand.thread.wchan or ""):
            self._record("pipe-write", vertex, member, strand, "a pipe", [])
        elif len(files) == 1 and not writing and _is_input(member, files[0]):
            self._record("stdin", vertex, member, strand, "input on stdin", [], files[0])
            return
        # An event loop waits for everything and so for nothing in particular.
        if member.process.role == "launcher" and not writing:
            return
        for file in files:
            if file.kind == "pipe":
                kind = "pipe-write" if file.writable else "pipe-read"
                label = f"{'room in' if file.writable else 'data from'} the pipe on fd {file.fd}"
                self._record(
                    kind, vertex, member, strand, label, self._other_ends(member, file), file
                )
            elif file.tcp:
                peer = self._world.peer_of(member, file.tcp)
                label = f"the connection to {file.tcp.remote}"
                self._record(
                    "connection", vertex, member, strand, label, [peer] if peer else [], file
                )
            else:
                self._graph.may_give_up.add(vertex)

    def _other_ends(self, member: Member, pipe: File) -> list[Member]:
        ends = [
            other
            for other in self._world.by_host[member.node.host]
            if any(
                f.target == pipe.target and f.writable != pipe.writable for f in other.process.files
            )
        ]
        return [other for other in ends if other is not member] or ends


def awaited_files(member: Member, syscall: Syscall) -> list[File]:
    """With an epoll set opened up."""
    by_fd = {file.fd: file for file in member.process.files}
    direct = [by_fd[fd] for fd in syscall.fds if fd in by_fd]
    return [by_fd[fd] for file in direct for fd in file.watches or (file.fd,) if fd in by_fd]


def _is_input(member: Member, file: File) -> bool:
    """A child's stdin is often a pipe from its parent, which is no wait for a person."""
    is_own = member.rank is not None or file.kind != "pipe"
    return is_own and (file.fd == 0 or file.target == "/dev/tty")
