"""From the records of one node to the states of its processes."""

import re
from functools import cached_property

from hangscope.analysis.job.sites import Site, SiteReader
from hangscope.analysis.job.states import (
    IDLING,
    IN_CALL,
    UNREAD_GROUP,
    WORKING,
    ProcessState,
    Status,
    ThreadState,
    was_served,
)
from hangscope.analysis.job.traffic import BULK_BYTES, mark_shared_memory
from hangscope.analysis.job.ways_out import add_doubts
from hangscope.model.calls import meaning_of
from hangscope.model.capture import Call, Communicator, Process, Syscall, Thread
from hangscope.model.folding import Cpu, EquivalentRanks, Outline, cpu_level
from hangscope.model.frames.openmp_names import is_openmp_library
from hangscope.model.roles import WRAPPERS
from hangscope.model.syscall_names import CHILD_WAITS, COPIES_BETWEEN_PROCESSES, SLEEPS

FILLING_BYTES = 4 << 20  # of fresh memory in one window; a rank that waits touches none
# A loop of short commands that only polls stays below these.
CHILDREN_SHARE, SCRIPT_BYTES = 0.25, 8 << 20
# Unlike a join or a future, these do not say which thread is to end them.
_WAITS_FOR_ANYONE = ("Event.wait", "Condition.wait", "Queue.get", "Semaphore.acquire")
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


class NodeJudge:
    """Needs no other node, so nodes can be judged as they arrive."""

    def __init__(self, outline: Outline, sites: SiteReader) -> None:
        self._outline, self._node, self._sites = outline, outline.node, sites
        self._known_sites: dict[tuple[int | None, int | None], Site] = {}

    def processes(self, watched: bool, sole_rank: Process | None = None) -> list[ProcessState]:
        """`watched` says that the capture had a window, which this node may have missed."""
        parents = set().union(*(equivalents.parents for equivalents in self._outline.equivalents))
        states = []
        for equivalents in self._outline.equivalents:
            states += self._states_of(equivalents, parents, sole_rank)
        if watched and not self._node.window:
            for state in states:
                state.status = Status.ENDED if state.status == Status.ENDED else Status.UNKNOWN
        mark_shared_memory(self._node, states)
        add_doubts(states)
        return states

    def _states_of(
        self, equivalents: EquivalentRanks, parents: set[int], sole_rank: Process | None
    ) -> list[ProcessState]:
        """Equivalent ranks are judged once, unless their ids matter, as they do to a wait for a
        thread, a file or a child."""
        rank = equivalents.ranks[0] if equivalents.model.role == "rank" else None
        first = self.process(equivalents, 0 if equivalents.model is sole_rank else rank)
        if equivalents.is_exact:
            return [first]
        has_own_wait = first.status == Status.BLOCKED or first.lead.is_uninterruptible
        if has_own_wait or first.others or not parents.isdisjoint(equivalents.pids):
            records = self._outline.processes
            singles = (
                EquivalentRanks.of_one(records[place], place) for place in equivalents.places
            )
            return [self.process(single, single.ranks[0]) for single in singles]
        leads = self._leads_of(equivalents, first.lead)
        return [
            ProcessState(self._outline, equivalents, at, rank, lead, (), first.status)
            for at, (rank, lead) in enumerate(zip(equivalents.ranks, leads, strict=True))
        ]

    @cached_property
    def _calls_by_place(self) -> dict[int, Call | None]:
        return self._outline.of_main_threads("call")[0]

    def _leads_of(self, equivalents: EquivalentRanks, model: ThreadState) -> list[ThreadState]:
        """Their calls have the name of the model's, and arguments of their own."""
        if not model.call or not equivalents.differ_in_call:
            return [model] * len(equivalents.places)
        is_as_recorded = model.call == model.thread.call
        leads, lead, previous = [], model, model.thread.call
        for recorded in map(self._calls_by_place.get, equivalents.places):
            if recorded != previous:
                call = recorded if is_as_recorded else self._sites.call_of(model.site, recorded)
                group = self._group_of(call)
                lead = ThreadState(
                    model.thread, model.site, call, group, model.syscall, model.status
                )
                previous = recorded
            leads.append(lead)
        return leads

    def process(self, equivalents: EquivalentRanks, rank: int | None) -> ProcessState:
        """The state of their model."""
        process = equivalents.model
        main, *rest = process.threads or [Thread(process.pid, state=process.state)]
        lead = self._thread(main)
        is_blocked = lead.status == Status.BLOCKED
        others = [self._thread(t) for t in rest if is_blocked or not self._site(t).is_service]
        lead.status = self._status_by_totals(process, lead)
        if substitute := self._substitute_lead(lead, others):
            others = [lead, *(other for other in others if other is not substitute)]
            lead = substitute
        state = ProcessState(self._outline, equivalents, 0, rank, lead, others or (), lead.status)
        if self._works_despite_its_call(state):
            state.status = Status.COMPUTING
        return state

    def _status_by_totals(self, process: Process, main: ThreadState) -> Status:
        """A main thread that keeps waking works only if its children or its sockets show it."""
        if main.call or not main.thread.wakeups or main.thread.worked:
            return main.status
        has_busy_children = process.children_cpu_ms > CHILDREN_SHARE * 1000 * self._node.window
        moved = sum(file.tcp.moved for file in process.files if file.tcp)
        if main.status in (*IDLING, Status.BLOCKED) and (has_busy_children or moved > BULK_BYTES):
            return Status.COMPUTING
        is_reaping = main.syscall is not None and main.syscall.name in CHILD_WAITS
        is_script = is_reaping or WRAPPERS.fullmatch(process.name)
        if is_script and main.status == Status.COMPUTING and not has_busy_children:
            return Status.COMPUTING if process.io_bytes > SCRIPT_BYTES else Status.SLEEPING
        return main.status

    def _substitute_lead(self, main: ThreadState, others: list[ThreadState]) -> ThreadState | None:
        """A main thread that rests leaves the lead to one that communicates, or else works."""
        if main.call and not main.communicates and main.status != Status.STOPPED:
            # It waits for its OpenMP team, which goes on when the member that does not wait does.
            busy = [other for other in others if _holds_up_its_team(other)]
            busy.sort(key=lambda other: (not other.communicates, other.status not in WORKING))
            if busy:
                return busy[0]
        is_at_rest = main.status not in WORKING or main.site.is_idle
        if main.communicates or main.status == Status.STOPPED or not is_at_rest:
            return None
        communicating = [other for other in others if other.communicates and other.site.location]
        communicating.sort(key=_only_listens)
        working = [other for other in others if _is_working_for_user(other)]
        may_spin = main.status == Status.UNKNOWN and main.thread.mostly_ran
        if may_spin or _polls(main):
            # Nothing shows that the loop waits for another thread of the program's own.
            working = [other for other in working if not other.site.has_user_code]
        return next(iter(communicating or [t for t in working if t.thread.worked or t.call]), None)

    def _works_despite_its_call(self, state: ProcessState) -> bool:
        lead, process = state.lead, state.model
        does_io = process.io_bytes or (lead.thread.state == "D" and lead.thread.wakeups)
        if lead.meaning.file_io and does_io:
            return True
        if state.status not in IN_CALL:
            return False
        if process.memory_growth > FILLING_BYTES and lead.thread.seen_waiting is False:
            return True
        return state.may_call_from_other_threads and any(map(self._carries_on, state.others))

    def _carries_on(self, other: ThreadState) -> bool:
        """Whether a thread beside the lead does real work, unlike one that only ticks or polls."""
        if not _is_working_for_user(other):
            return False
        earlier = (
            self._sites.site_of(self._node.stacks[at], ()) for at in other.thread.other_stacks
        )
        polls = any(site.in_library for site in (other.site, *earlier)) and not other.call
        return bool(other.call) or (self._is_busy(other.thread) and not polls)

    def _site(self, thread: Thread) -> Site:
        key = thread.stack, thread.python_stack
        if key not in self._known_sites:
            native, python = (() if at is None else self._node.stacks[at] for at in key)
            self._known_sites[key] = self._sites.site_of(native, python)
        return self._known_sites[key]

    def _thread(self, thread: Thread) -> ThreadState:
        site = self._site(thread)
        call = self._sites.call_of(site, thread.call)
        if thread.changes and call and meaning_of(call.name).kind == "local":
            call = None  # caught in passing, as in a call for the time
        passes_barriers = call and thread.changes and meaning_of(call.name).kind == "team"
        syscall = thread.syscall
        if not syscall and thread.state in "SD":
            syscall = next((s for name, s in _WAIT_CHANNELS if name in (thread.wchan or "")), None)
        if thread.state in ("Z", "X"):
            status = Status.ENDED
        elif thread.state in ("T", "t") and not thread.samples_running:
            status = Status.STOPPED
        elif thread.lost_sight:
            status = Status.UNKNOWN
        elif passes_barriers:
            call, status = None, Status.COMPUTING
        elif call and not site.in_callback:
            status = self._status_in_call(thread, site, call, syscall)
        else:
            status = self._status_outside_calls(thread, site, syscall)
        return ThreadState(thread, site, call, self._group_of(call), syscall, status)

    def _group_of(self, call: Call | None) -> Communicator:
        index = call.communicator if call else None
        return UNREAD_GROUP if index is None else self._node.communicators[index]

    def _status_in_call(
        self, thread: Thread, site: Site, call: Call, syscall: Syscall | None
    ) -> Status:
        meaning = meaning_of(call.name)
        if meaning.polls:
            return Status.POLLING
        # A call that the stacks alone show may retry in a loop during start-up: no progress.
        retries = meaning.kind == "startup" and not thread.call
        if thread.earlier_python_stack is not None or (thread.changes and not retries):
            return Status.COMMUNICATING
        # A large message that the kernel copies passes through no shared page.
        if syscall and syscall.name in COPIES_BETWEEN_PROCESSES:
            return Status.COMMUNICATING
        if site.is_working_in_call and not thread.seen_waiting:
            return Status.COMPUTING
        # A rank that got no CPU has had no chance to move.
        has_run = thread.cpu_ms or thread.wakeups > thread.samples
        is_starved = self._node.window and thread.mostly_ran and not has_run
        is_starting = meaning.kind == "startup" and not retries
        return Status.UNKNOWN if is_starved and not is_starting else Status.WAITING

    def _status_outside_calls(self, thread: Thread, site: Site, syscall: Syscall | None) -> Status:
        moved = thread.changes > 0 or thread.earlier_python_stack is not None
        if site.in_library and not (site.in_callback or site.via or moved):
            return Status.UNKNOWN  # in a call that has no name
        if site.is_blocked and not moved:
            return Status.BLOCKED
        if thread.worked or was_served(thread, syscall):
            return Status.COMPUTING
        is_asleep = syscall is not None and _is_sleep(syscall, site)
        if thread.worked is False:
            return Status.SLEEPING if is_asleep and thread.wakeups else Status.SPINNING
        # On a crowded node, a thread that naps is often found waiting for a CPU.
        naps = thread.wakeups > thread.samples and syscall is not None and syscall.timed
        if (thread.mostly_ran and not naps) or self._is_busy(thread):
            # With no stack, computing looks just like spinning in a library.
            return Status.UNKNOWN if thread.stack is None else Status.COMPUTING
        if is_asleep:
            return Status.SLEEPING
        if (thread.stack is None and thread.wakeups) or not (syscall or thread.state):
            return Status.UNKNOWN
        # Each wakeup from a wait with no timeout means that the wait ended.
        is_timed = syscall is not None and syscall.timed
        has_been_served = (moved or (thread.wakeups and syscall)) and not is_timed
        return Status.COMPUTING if has_been_served else Status.BLOCKED

    def _is_busy(self, thread: Thread) -> bool:
        return cpu_level(thread.cpu_ms, self._node.window) == Cpu.BUSY


def _holds_up_its_team(thread: ThreadState) -> bool:
    is_member = any(is_openmp_library(frame.module) for frame in thread.site.native)
    is_waiting = thread.call is not None and not thread.communicates
    return is_member and thread.site.has_user_code and not is_waiting


def _polls(thread: ThreadState) -> bool:
    is_timed = thread.syscall is not None and thread.syscall.timed
    is_for_anyone = thread.site.wait_name in _WAITS_FOR_ANYONE
    # Beside a busy thread, a Python loop that naps is mostly found waiting for the GIL.
    keeps_waking = thread.thread.wakeups > thread.thread.samples
    is_for_gil = thread.thread.python_stack is not None and not thread.site.wait_name
    naps = is_for_anyone or (is_for_gil and keeps_waking)
    return thread.status in IDLING or (is_timed and naps)


def _only_listens(thread: ThreadState) -> bool:
    operations = (thread.call and thread.call.operations) or ()
    return thread.status == Status.POLLING or any(op.peer == "any" for op in operations)


def _is_working_for_user(thread: ThreadState) -> bool:
    site = thread.site
    # An optimised C++ thread may have no frame but those of the standard headers.
    is_programs = site.location is not None or (bool(thread.thread.worked) and not site.is_service)
    return thread.status in WORKING and is_programs and not site.is_idle


def _is_sleep(syscall: Syscall, site: Site) -> bool:
    if syscall.name == "restart_syscall":
        return bool(_SLEEP_FRAME.match(site.names))
    waits_for_nothing = syscall.name in ("select", "pselect6", "poll") and not syscall.fds
    return syscall.name in SLEEPS or (syscall.timed and waits_for_nothing)
