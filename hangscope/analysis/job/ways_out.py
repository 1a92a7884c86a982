"""Who else could end a wait, beside those that it waits for: threads, signals and timers.

These doubts know no runtime and no signature, so none of those can leave them out. Each is lifted
only by evidence, so what a capture lacks leaves the wait open.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from hangscope.analysis.graph.waits import Doubt
from hangscope.analysis.job.fabric import fabric_doubt
from hangscope.analysis.job.states import HELD, IN_CALL, ProcessState, Status, ThreadState

# Linux's numbers, since the analysis may run on another system.
_ALARMS = (14, 26)  # SIGALRM and SIGVTALRM
_USER_SIGNALS = (10, 12)
_SIGHUP, _SIGINT, _SIGTERM, _SIGCHLD = 1, 2, 15, 17

OTHER_THREAD = Doubt("another thread could act")
POLLS = Doubt("a loop that polls can give up")
HANDLER = Doubt("the program has a signal handler, which could end the wait")
_TIMER = Doubt("a timer may be armed")
_ALARM = Doubt("SIGALRM is caught, so an alarm may be set")
_CHILD = Doubt("a live child could send a signal that is caught")
_TIMERS_UNREAD = Doubt("timers and signal handlers were not read")
_SHARED_MEMORY = Doubt("shared memory changed, perhaps through other ranks")
_SHARED_MEMORY_UNREAD = Doubt("neither shared memory nor the call's end could be watched")
_UNCOUNTED = Doubt("the bytes on its connections could not be counted")
_UNDELIVERED = Doubt("data that was sent is still on its way")
_MAY_BE_WORKING = Doubt("the library was not caught waiting, and may be at work", grave=True)
_WAITING_UNCHECKED = Doubt("it was not checked whether the library waits or works")


def add_doubts(processes: list[ProcessState]) -> None:
    """Fills in `doubts` for each process of one node that is held up."""
    children = defaultdict(list)
    for state in processes:
        children[state.parent].append(state)
    known: dict[Hashable, tuple[Doubt, ...]] = {}
    for state in processes:
        key = state.equivalents, state.status, state.near_traffic
        if key not in known:
            known[key] = tuple(_doubts(state, children.get(state.pid, ())))
        state.doubts = known[key]


def _doubts(state: ProcessState, children: Iterable[ProcessState]) -> Iterator[Doubt]:
    if state.status in HELD:
        yield from _signal_doubts(state, children)
    if state.status in IN_CALL:
        yield from _call_doubts(state)


def thread_doubts(state: ProcessState, waiting: ThreadState) -> tuple[Doubt, ...]:
    """Returns a doubt if a thread beside the waiting one could end its wait, or do its work."""
    others = [thread for thread in state.threads if thread is not waiting]
    if waiting.status in IN_CALL:
        can_call = state.may_call_from_other_threads
        others = [thread for thread in others if can_call and not thread.thread.only_reports]
    if waiting.status in IN_CALL and waiting.thread.holds_gil:
        # Those that wait for the GIL get it only once the call has ended.
        others = [
            thread for thread in others if not (thread.site.python and thread.site.is_blocked)
        ]
    return (OTHER_THREAD,) if any(map(could_act, others)) else ()


def could_act(thread: ThreadState) -> bool:
    """Tells whether a thread could go on without the help of another thread of its process."""
    if thread.site.is_service or thread.status == Status.ENDED:
        return False
    if thread.status == Status.WAITING:
        return thread.thread.seen_waiting is False
    return not is_in_private_wait(thread)


def is_in_private_wait(thread: ThreadState) -> bool:
    """Tells whether a thread slept throughout on a futex that only its own process can reach."""
    is_futex = thread.syscall is not None and thread.syscall.name == "futex"
    return is_futex and thread.thread.partners == () and not thread.thread.wakeups


def may_await_a_signal(state: ProcessState) -> bool:
    """Tells whether the program handles one of the signals that people send to a job."""
    process = state.model
    if state.lead.site.python:
        return process.python is None or process.python.handles_signals
    # UCX, which many MPI libraries load, catches SIGHUP for its own log.
    reloads = () if process.library else (_SIGHUP,)
    return process.caught_signals is None or _catches(
        state, _SIGINT, _SIGTERM, *_USER_SIGNALS, *reloads
    )


def timer_doubts(state: ProcessState) -> Iterator[Doubt]:
    """An alarm shows only by its handler."""
    if state.node.window and state.model.caught_signals is None:
        yield _TIMERS_UNREAD
    elif state.model.timers:
        yield _TIMER
    elif _catches(state, *_ALARMS):
        yield _ALARM


def _catches(state: ProcessState, *signals: int) -> bool:
    return any((state.model.caught_signals or 0) & 1 << (number - 1) for number in signals)


def _signal_doubts(state: ProcessState, children: Iterable[ProcessState]) -> Iterator[Doubt]:
    yield from timer_doubts(state)
    # A child's end interrupts a syscall, but a communication call just carries on.
    from_children = _USER_SIGNALS if state.status in IN_CALL else (*_USER_SIGNALS, _SIGCHLD)
    if _catches(state, *from_children) and any(map(_runs_by_itself, children)):
        yield _CHILD


def _runs_by_itself(child: ProcessState) -> bool:
    syscall = child.lead.syscall
    is_held = child.status in HELD and not (syscall and syscall.timed)
    return not is_held and child.status != Status.ENDED


def _call_doubts(state: ProcessState) -> Iterator[Doubt]:
    node, thread = state.node, state.lead.thread
    if state.status == Status.POLLING:
        yield POLLS
    elif thread.seen_waiting is False:
        yield _MAY_BE_WORKING
    elif node.window and thread.seen_waiting is None and state.lead.site.in_library:
        yield _WAITING_UNCHECKED
    if thread.was_awake and not thread.stayed_in_call:
        if state.near_traffic:
            yield _SHARED_MEMORY
        elif node.window and node.shared_activity is None:
            yield _SHARED_MEMORY_UNREAD
    if doubt := fabric_doubt(state):
        yield doubt
    if any(file.tcp and file.tcp.uncounted for file in state.model.files):
        yield _UNCOUNTED
    if any(f.tcp and f.tcp.unsent and f.tcp.retransmits for f in state.model.files):
        yield _UNDELIVERED
