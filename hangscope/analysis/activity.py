"""What a thread, and so a process, did during the window."""

import re
from dataclasses import dataclass
from enum import StrEnum

from hangscope.analysis import torch
from hangscope.analysis.sites import Site, site_of
from hangscope.model.capture import Call, File, Node, Process, Syscall, Thread
from hangscope.model.mpi_names import POLLING, STARTUP
from hangscope.model.syscall_names import COPIES_BETWEEN_PROCESSES, SLEEPS

BUSY_SHARE = 0.1  # of one CPU
WANTS_GIL = re.compile(r"take_gil|PyEval_(RestoreThread|AcquireThread)|PyGILState_Ensure")
_IDLE_WORKER = re.compile(r"^[^<]*\(lib(gomp|iomp5|omp)\b")
_SLEEP_FRAME = re.compile(r"^[^<]*sleep")
# Where ptrace is denied, the kernel function in which a thread sleeps stands in for its syscall.
_WAIT_CHANNELS = (
    ("pipe_write", Syscall("write")),
    ("pipe_read", Syscall("read")),
    ("lock_inode_wait", Syscall("flock")),
    ("setlk", Syscall("flock")),
    ("do_wait", Syscall("wait4")),
    ("nanosleep", Syscall("nanosleep", timed=True)),
)


class Status(StrEnum):
    WAITING = "waiting"  # in one communication call for the whole window
    POLLING = "polling"
    BLOCKED = "blocked"  # in one syscall for the whole window
    SLEEPING = "sleeping"
    COMPUTING = "computing"
    COMMUNICATING = "communicating"
    STOPPED = "stopped"
    ENDED = "ended"
    UNKNOWN = "unknown"


WORKING = (Status.COMPUTING, Status.COMMUNICATING)
HELD = (Status.WAITING, Status.POLLING, Status.BLOCKED)


@dataclass(slots=True, eq=False)
class Strand:
    """A thread, judged."""

    thread: Thread
    site: Site
    call: Call | None
    syscall: Syscall | None
    status: Status

    @property
    def doing(self) -> str:
        if self.call and self.status != Status.STOPPED:
            return self.call.name
        if self.status == Status.BLOCKED and self.syscall:
            return self.syscall.name
        return self.status.value


@dataclass(slots=True, eq=False)
class Member:
    """A process of the job, judged. Its lead is the thread that decides whether it goes on."""

    node: Node
    process: Process
    rank: int | None  # None for all but ranks
    lead: Strand
    status: Status
    near_traffic: bool = False  # shared memory that it uses changed, but others account for that

    @property
    def name(self) -> str:
        if self.rank is not None:
            return f"rank {self.rank}"
        return f"{self.process.name} (pid {self.process.pid} on {self.node.host})"

    def strands(self) -> list[Strand]:
        """Made on demand: most threads never matter, and a large job has very many."""
        return [
            self.lead if thread is self.lead.thread else judge_thread(self.node, thread)
            for thread in self.process.threads
        ]

    def file(self, fd: int) -> File | None:
        return next((file for file in self.process.files if file.fd == fd), None)

    def environment(self) -> dict[str, str]:
        index = self.process.environment
        return {} if index is None else self.node.environments[index]


def judge_process(node: Node, process: Process, rank: int | None) -> Member:
    threads = process.threads or [Thread(process.pid, state=process.state)]
    lead = judge_thread(node, threads[0])
    if not lead.call and lead.status != Status.STOPPED:
        others = [judge_thread(node, thread) for thread in threads[1:]]
        communicating = (strand for strand in others if strand.call and strand.site.location)
        working = (strand for strand in others if is_working_for_user(strand))
        at_rest = lead.status not in WORKING or _IDLE_WORKER.match(lead.site.names)
        if at_rest:
            lead = next(communicating, None) or next(working, None) or lead
    does_io = process.io_bytes or (lead.thread.state == "D" and lead.thread.wakeups)
    if lead.doing.startswith("MPI_File_") and does_io:
        return Member(node, process, rank, lead, Status.COMPUTING)
    return Member(node, process, rank, lead, lead.status)


def is_working_for_user(strand: Strand) -> bool:
    idle = _IDLE_WORKER.match(strand.site.names)
    return strand.status in WORKING and strand.site.location is not None and not idle


def may_act_for_user(strand: Strand) -> bool:
    """Without the help of a thread that is itself waiting."""
    syscall = strand.syscall
    is_parked = syscall and syscall.name == "futex" and not syscall.timed
    return strand.site.has_user_code and not strand.call and not is_parked


def judge_thread(node: Node, thread: Thread) -> Strand:
    site = _site(node, thread)
    call = thread.call or (Call(site.torch_call) if site.torch_call else None)
    if call and site.emulated_call:
        call = Call(site.emulated_call, call.communicator)
    syscall = thread.syscall
    if not syscall and thread.state in "SD":
        syscall = next((s for name, s in _WAIT_CHANNELS if name in (thread.wchan or "")), None)
    return Strand(thread, site, call, syscall, _status(node, thread, site, call, syscall))


def _site(node: Node, thread: Thread) -> Site:
    native = () if thread.stack is None else node.stacks[thread.stack]
    python = () if thread.python_stack is None else node.stacks[thread.python_stack]
    return site_of(native, python)


def _status(
    node: Node, thread: Thread, site: Site, call: Call | None, syscall: Syscall | None
) -> Status:
    if thread.state in ("Z", "X"):
        return Status.ENDED
    if thread.state in ("T", "t") and not thread.samples_running:
        return Status.STOPPED
    if thread.lost_sight:
        return Status.UNKNOWN
    watched = node.window > 0
    moved = thread.changes > 0 or thread.earlier_python_stack is not None
    if call:
        if call.name in POLLING:
            return Status.POLLING
        # Rendezvous retries in a loop, which is no progress.
        if moved and (call.name != torch.RENDEZVOUS or thread.earlier_python_stack is not None):
            return Status.COMMUNICATING
        # A large message that the kernel copies passes through no shared page.
        if syscall and syscall.name in COPIES_BETWEEN_PROCESSES:
            return Status.COMMUNICATING
        # A rank that got no CPU has had no chance to move.
        has_run = thread.cpu_ms or thread.wakeups > thread.samples
        starved = watched and thread.mostly_ran and not has_run and call.name not in STARTUP
        return Status.UNKNOWN if starved else Status.WAITING
    if site.in_mpi and not moved:
        return Status.UNKNOWN  # in a call that has no name, or a thread of the library's own
    if WANTS_GIL.search(site.names) and not moved:
        return Status.BLOCKED
    if thread.mostly_ran or thread.cpu_ms > 1000 * BUSY_SHARE * node.window > 0:
        # With no stack, computing looks just like spinning in MPI.
        return Status.UNKNOWN if thread.stack is None else Status.COMPUTING
    if syscall and (syscall.name in SLEEPS or _is_sleep(syscall, site)):
        return Status.SLEEPING
    if moved:
        return Status.COMPUTING
    if thread.stack is None and thread.wakeups:
        return Status.UNKNOWN
    # Each wakeup from a wait with no timeout means that the wait ended.
    return Status.COMPUTING if thread.wakeups and syscall and not syscall.timed else Status.BLOCKED


def _is_sleep(syscall: Syscall, site: Site) -> bool:
    if syscall.name == "restart_syscall":
        return bool(_SLEEP_FRAME.match(site.names))
    return syscall.timed and not syscall.fds and syscall.name in ("select", "pselect6", "poll")
