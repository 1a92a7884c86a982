"""Why a process's wait could end although what it waits for never comes.

These doubts know no runtime and no signature, so none of those can leave them out.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from hangscope.analysis.graph.waits import Doubt
from hangscope.analysis.job.fabric import fabric_doubt
from hangscope.analysis.job.states import HELD, IN_CALL, ProcessState, Status, ThreadState

# Linux's numbers, since the analysis may run on another system.
_ALARMS = (14, 26)  # SIGALRM and SIGVTALRM
_USER_SIGNALS = (10, 12)
_SIGCHLD = 17

OTHER_THREAD = Doubt("another thread could act")
POLLS = Doubt("a loop that polls can give up")
_TIMER = Doubt("a timer may be armed")
_ALARM = Doubt("SIGALRM is caught, so an alarm may be set")
_CHILD = Doubt("a live child could send a signal that is caught")
_TIMERS_UNREAD = Doubt("timers and signal handlers were not read")
_SHARED_MEMORY = Doubt("shared memory changed, perhaps through other ranks")
_SHARED_MEMORY_UNREAD = Doubt("neither shared memory nor the call's end could be watched")
_UNCOUNTED = Doubt("the bytes on its connections could not be counted")
_UNDELIVERED = Doubt("data that was sent is still on its way")
_MAY_BE_WORKING = Doubt("the library was not caught waiting, and may be at work", grave=True)


def add_doubts(processes: list[ProcessState]) -> None:
    """Fills in `doubts` for each process of one node that is held up."""
    children = defaultdict(list)
    for state in processes:
        children[state.parent].append(state)
    known: dict[Hashable, tuple[Doubt, ...]] = {}
    for state in processes:
        key = state.twins, state.status, state.near_traffic
        if key not in known:
            known[key] = tuple(_doubts(state, children.get(state.pid, ())))
        state.doubts = known[key]


def _doubts(state: ProcessState, children: Iterable[ProcessState]) -> Iterator[Doubt]:
    if state.status in HELD:
        yield from _signal_doubts(state, children)
    if state.status in IN_CALL:
        yield from _call_doubts(state)


def thread_doubts(state: ProcessState, waiting: ThreadState) -> tuple[Doubt, ...]:
    """Whether a thread beside the waiting one could end its wait, or do its work for it."""
    if waiting.status in IN_CALL and not state.may_call_from_other_threads:
        return ()
    others = (thread for thread in state.threads if thread is not waiting)
    return (OTHER_THREAD,) if any(map(could_act, others)) else ()


def could_act(thread: ThreadState) -> bool:
    """By itself: one that waits in a call, or for a futex with no timeout, needs another's help."""
    if thread.site.is_service or thread.status == Status.ENDED:
        return False
    if thread.status == Status.WAITING:
        return thread.thread.seen_waiting is False
    syscall = thread.syscall
    return not (syscall and syscall.name == "futex" and not syscall.timed and not syscall.spinning)


def _signal_doubts(state: ProcessState, children: Iterable[ProcessState]) -> Iterator[Doubt]:
    process = state.model
    if state.node.checks_ways_out and process.caught_signals is None:
        yield _TIMERS_UNREAD

    def catches(*signals: int) -> bool:
        return any((process.caught_signals or 0) & 1 << (number - 1) for number in signals)

    if process.timers:
        yield _TIMER
    elif catches(*_ALARMS):
        yield _ALARM
    # A child's end interrupts a syscall, but a communication call just carries on.
    from_children = _USER_SIGNALS if state.status in IN_CALL else (*_USER_SIGNALS, _SIGCHLD)
    if catches(*from_children) and any(map(_runs_by_itself, children)):
        yield _CHILD


def _runs_by_itself(child: ProcessState) -> bool:
    syscall = child.lead.syscall
    is_held = child.status in HELD and not (syscall and syscall.timed)
    return not is_held and child.status != Status.ENDED


def _call_doubts(state: ProcessState) -> Iterator[Doubt]:
    node, thread = state.node, state.lead.thread
    is_unchecked = node.checks_ways_out and thread.seen_waiting is None
    if state.status == Status.POLLING:
        yield POLLS
    elif thread.seen_waiting is False or (is_unchecked and state.lead.site.in_library):
        yield _MAY_BE_WORKING
    if thread.was_awake and not thread.stayed_in_call:
        if state.near_traffic:
            yield _SHARED_MEMORY
        elif node.checks_ways_out and node.shared_activity is None:
            yield _SHARED_MEMORY_UNREAD
    if doubt := fabric_doubt(state):
        yield doubt
    if any(file.tcp and file.tcp.uncounted for file in state.model.files):
        yield _UNCOUNTED
    if any(f.tcp and f.tcp.unsent and f.tcp.retransmits for f in state.model.files):
        yield _UNDELIVERED
