"""The waits of threads for other threads of their process: locks, joins and conditions."""

import re
from collections.abc import Iterator
from itertools import takewhile

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Wait, Waitpoint
from hangscope.analysis.job.sites import FrameRules
from hangscope.analysis.job.states import Status, ThreadState, ranks_of
from hangscope.analysis.job.ways_out import could_act, is_in_private_wait, may_await_a_signal
from hangscope.analysis.job.wording import doing_at
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter, Waiters
from hangscope.model.capture import Stack, Syscall
from hangscope.model.frames.user_code import is_system

_IN_MUTEX = re.compile(r"pthread_mutex_\w*lock|__lll_lock_wait")
_IN_JOIN = re.compile(r"pthread_\w*join|std::thread::join|^\? \(libc\.[^<]*< \? \(libc\.")
_OWNERLESS_WAIT = re.compile(r"_*(pthread_(?:cond_\w*wait|rwlock_\w+lock|barrier_wait))")
_OBJECTS = {
    "pthread_rwlock_": "a read-write lock",
    "pthread_cond_": "a condition variable",
    "pthread_barrier_": "a barrier",
    "sem_": "a semaphore",
}


class KernelFrames(FrameRules):
    def wait_name(self, native: Stack, python: Stack) -> str | None:
        """Names the wait on an object that has no owner, which says more than `futex`."""
        names = (frame.function or "" for frame in takewhile(is_system, native))
        matches = [] if python else list(filter(None, map(_OWNERLESS_WAIT.match, names)))
        return matches[-1][1] if matches else None


class FutexWaits:
    def __init__(self, waiters: Waiters) -> None:
        self._waiters = waiters
        self.waits: list[Wait] = []
        self._abandoned: list[Waiter] = []

    def add(self, waiter: Waiter, syscall: Syscall) -> None:
        thread = waiter.thread
        owners = [other for other in waiter.state.threads if other.thread.tid == syscall.owner]
        if owners and _IN_MUTEX.search(thread.site.names):
            wait = self._wait_for(waiter, owners, "mutex", "a mutex")
        elif owners and _IN_JOIN.search(thread.site.names):
            wait = self._wait_for(waiter, owners, "join", "the end of a thread")
        else:
            wait = self._wait_with_no_owner(waiter)
        wait.may_end |= syscall.timed
        self.waits.append(wait)

    def facts(self, analysis: WaitAnalysis) -> Iterator[Fact]:
        """A child's wait is told as part of its rank's wait for it."""
        for waiter in self._abandoned:
            state, what = waiter.state, _object_of(waiter.thread)
            if waiter.vertex in analysis.graph.deadlocked and state.process.role != "child":
                evidence = [
                    f"{state.name} is {doing_at(waiter.thread)}, waiting for {what}",
                    "no other thread or process could reach it",
                ]
                values = {"on": "abandoned-lock" if "lock" in what else "producer"}
                yield Fact(
                    "resource",
                    [state],
                    ranks_of([state]),
                    evidence,
                    values,
                    waiters=[waiter.vertex],
                )

    def _wait_with_no_owner(self, waiter: Waiter) -> Wait:
        """Any other thread may end it. A runtime's own threads know only its own objects."""
        thread, state = waiter.thread, waiter.state
        caller = next((frame for frame in thread.site.native if not is_system(frame)), None)
        is_programs = thread.site.has_user_code and caller == thread.site.location
        alive = [t for t in state.threads if t is not thread and t.status != Status.ENDED]
        others = [t for t in alive if not (is_programs and t.site.is_service)]
        is_closed = is_in_private_wait(thread) and not may_await_a_signal(state)
        if is_closed and not others:
            point = Waitpoint("producer", waiter.vertex, _object_of(thread))
            self.waits.append(Wait([point], endless=True, closed=True))
            self._abandoned.append(waiter)
            return Wait(waiter.vertices, [point], closed=True, lock="signal", label=point.label)
        own = [other for other in others if other.site.has_user_code]
        wait = self._wait_for(waiter, own, "signal", "another thread")
        wait.inferred = wait.targets
        has_free_thread = any(t.site.is_service or could_act(t) for t in others if t not in own)
        wait.closed = is_closed and not has_free_thread
        # One that holds the GIL keeps all the interpreter's other threads from acting.
        wait.may_end = not (wait.closed or thread.thread.holds_gil)
        wait.closed |= thread.thread.holds_gil and is_in_private_wait(thread)
        return wait

    def _wait_for(self, waiter: Waiter, threads: list[ThreadState], lock: str, label: str) -> Wait:
        targets = [self._waiters.vertex_of(waiter.state, thread) for thread in threads]
        return Wait(waiter.vertices, targets, any_of=True, closed=True, lock=lock, label=label)


def _object_of(thread: ThreadState) -> str:
    names = thread.site.names
    return next((what for prefix, what in _OBJECTS.items() if prefix in names), "another thread")
