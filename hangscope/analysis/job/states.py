"""What each thread and each process did during the window."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from copy import copy
from enum import StrEnum
from typing import Any, TypeVar

from msgspec import Struct

from hangscope.analysis.graph.waits import Doubt, Vertex, Waitpoint
from hangscope.analysis.job.sites import Site
from hangscope.model.calls import Meaning, meaning_of
from hangscope.model.capture import (
    Call,
    Communicator,
    File,
    Frame,
    Node,
    Operation,
    Process,
    Syscall,
    Thread,
)
from hangscope.model.folding import EquivalentRanks, Outline
from hangscope.model.syscall_names import READS, WRITES

Key = TypeVar("Key", bound=Hashable)


class Status(StrEnum):
    WAITING = "waiting"  # in one communication call for the whole window
    POLLING = "polling"
    BLOCKED = "blocked"  # in one syscall for the whole window
    SLEEPING = "sleeping"
    SPINNING = "spinning"  # busy outside any call, with no change of its state
    COMPUTING = "computing"
    COMMUNICATING = "communicating"
    STOPPED = "stopped"
    ENDED = "ended"
    UNKNOWN = "unknown"


WORKING = (Status.COMPUTING, Status.COMMUNICATING)
IDLING = (Status.SLEEPING, Status.SPINNING)
BUSY = (Status.COMPUTING, Status.SPINNING)
IN_CALL = (Status.WAITING, Status.POLLING)
HELD = (*IN_CALL, Status.BLOCKED)
UNREAD_GROUP = Communicator()


class ThreadState(Struct, eq=False, gc=False):
    thread: Thread  # of a rank that has equivalent ranks, their model's
    site: Site
    call: Call | None
    group: Communicator  # that the call is on, as far as it is known
    syscall: Syscall | None
    status: Status
    queued_at: Frame | None = None  # where it issued what it now waits for on a GPU

    @property
    def doing(self) -> str:
        """Its call or syscall, or else its status."""
        if self.call and self.status not in (Status.STOPPED, Status.ENDED):
            return self.call.name
        if self.status == Status.BLOCKED and self.syscall:
            return self.site.wait_name or self.syscall.name
        return self.status.value

    @property
    def library_call(self) -> str | None:
        """The library's function that led to its call. The Python stack of a thread that moves is
        of another moment than its call."""
        is_unrelated = self.status == Status.COMMUNICATING and self.site.python
        return self.site.via.name if self.site.via and not is_unrelated else None

    @property
    def meaning(self) -> Meaning:
        return meaning_of(self.call and self.call.name)

    @property
    def operations(self) -> tuple[Operation, ...]:
        """What its call is known to wait for."""
        return (self.call and self.call.operations) or ()

    @property
    def communicates(self) -> bool:
        """Whether it is in a call that involves other processes."""
        return self.call is not None and self.meaning.kind != "team"

    @property
    def was_served(self) -> bool:
        return was_served(self.thread, self.syscall)

    @property
    def is_uninterruptible(self) -> bool:
        return self.thread.state == "D" and not self.thread.wakeups


class ProcessState(Struct, eq=False, gc=False):
    """Its lead is the thread that decides whether it goes on."""

    outline: Outline
    equivalents: EquivalentRanks
    at: int  # among the equivalent ranks
    rank: int | None  # None for all but ranks
    lead: ThreadState
    others: Sequence[ThreadState]  # runtimes' own threads only where the lead may wait for them
    status: Status
    near_traffic: bool = False  # shared memory that it uses changed, but others account for that
    doubts: tuple[Doubt, ...] = ()  # that hold of its lead's wait, whatever that is for

    @property
    def node(self) -> Node:
        return self.outline.node

    @property
    def model(self) -> Process:
        """Its record, but for what equivalent ranks do not share. Code that visits every rank asks
        this."""
        return self.equivalents.model

    @property
    def process(self) -> Process:
        """Its very record. In a large job this unfolds its whole node."""
        if self.equivalents.is_exact:
            return self.equivalents.model
        return self.outline.processes[self.equivalents.places[self.at]]

    @property
    def pid(self) -> int:
        return self.equivalents.pids[self.at]

    @property
    def parent(self) -> int:
        return self.equivalents.parents[self.at]

    @property
    def vertex(self) -> Vertex:
        """Return what stands for its leading thread in the wait graph."""
        if self.rank is not None:
            return self.rank
        return Waitpoint("process", (self.node.host, self.lead.thread.tid), self.name)

    @property
    def name(self) -> str:
        if self.rank is not None:
            return f"rank {self.rank}"
        # Saved text may tell neither.
        pid = f"pid {self.process.pid}" if self.process.pid > 0 else ""
        place = " ".join(filter(None, (pid, self.node.host and f"on {self.node.host}")))
        return f"{self.process.name} ({place})" if place else self.process.name

    @property
    def threads(self) -> list[ThreadState]:
        return [self.lead, *self.others]

    @property
    def may_call_from_other_threads(self) -> bool:
        """A rank that is shutting its library down may make no more calls from any thread."""
        return self.model.thread_multiple is not False and not self.lead.meaning.leaving

    def own_lead(self) -> ThreadState:
        """Equivalent ranks share their lead, so one that is to be changed is copied first."""
        self.lead = copy(self.lead)
        return self.lead

    def file(self, fd: int) -> File | None:
        return next((file for file in self.process.files if file.fd == fd), None)

    def awaited_files(self, syscall: Syscall) -> list[File]:
        """Those that the syscall waits on, with an epoll set opened up."""
        by_fd = {file.fd: file for file in self.process.files}
        direct = [by_fd[fd] for fd in syscall.fds if fd in by_fd]
        return [by_fd[fd] for file in direct for fd in file.watches or (file.fd,) if fd in by_fd]

    def environment(self) -> dict[str, str]:
        index = self.model.environment
        return {} if index is None else self.node.environments[index]

    def communicator(self, index: int | None) -> Communicator:
        """One of which nothing is known, where the index was not read."""
        return UNREAD_GROUP if index is None else self.node.communicators[index]


def was_served(thread: Thread, syscall: Syscall | None) -> bool:
    """Tells whether a thread woke from a read or a write, which then has ended."""
    return bool(thread.wakeups and syscall and syscall.name in READS | WRITES)


def ranks_of(processes: Iterable[ProcessState]) -> frozenset[int]:
    """A child or wrapper stands for its rank."""
    ranks = [p.equivalents.ranks[p.at] if p.rank is None else p.rank for p in processes]
    found: frozenset[Any] = frozenset(ranks)
    return found - {None} if None in found else found


def grouped(
    states: Iterable[ProcessState], key: Callable[[ProcessState], Key]
) -> dict[Key, list[ProcessState]]:
    """`key` is asked once per set. Equivalent ranks share their site, and the name of what they
    do."""
    groups: dict[Key, list[ProcessState]] = {}
    of_equivalents: dict[EquivalentRanks, list[ProcessState]] = {}
    for state in states:
        if state.equivalents not in of_equivalents:
            of_equivalents[state.equivalents] = groups.setdefault(key(state), [])
        of_equivalents[state.equivalents].append(state)
    return groups


def where(
    states: Iterable[ProcessState], holds: Callable[[ProcessState], object]
) -> list[ProcessState]:
    """Return the states for which a test holds. It is asked once for equivalent ranks."""
    return grouped(states, lambda state: bool(holds(state))).get(True, [])
