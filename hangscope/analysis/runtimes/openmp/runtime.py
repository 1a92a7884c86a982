"""OpenMP's frames, and the waits of a team. An idle worker spins, which is no work."""

from collections.abc import Iterable, Iterator

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Doubt, Vertex, Wait
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.sites import FrameRules
from hangscope.analysis.job.states import ProcessState, Status, ThreadState, ranks_of
from hangscope.analysis.job.wording import MAX_LISTED, at, listed
from hangscope.analysis.runtimes.runtime import Runtime
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter, Waiters
from hangscope.model.capture import Frame, Stack
from hangscope.model.frames import openmp_names
from hangscope.model.frames.openmp_names import is_openmp_library
from hangscope.model.frames.user_code import is_system

_AWAITED = {
    openmp_names.BARRIER: "at a barrier",
    openmp_names.JOIN: "at the end of a parallel region",
    openmp_names.CRITICAL: "to enter a critical section",
    openmp_names.LOCK: "for a lock",
    openmp_names.ORDERED: "for its turn in an ordered section",
    openmp_names.TASKWAIT: "for tasks",
}
_LOCKS = (openmp_names.CRITICAL, openmp_names.LOCK)
_WORKER_RAN = Doubt("a worker that looks idle was also seen at work, or was not read")


class OpenMpFrames(FrameRules):
    def owns(self, frame: Frame) -> bool:
        is_linked_in = (frame.function or "").startswith(("GOMP_", "__kmp"))
        return is_linked_in or is_openmp_library(frame.module)

    def is_idle(self, native: Stack, python: Stack) -> bool:
        return bool(native and is_openmp_library(native[0].module))


class OpenMp(Runtime):
    """No runtime tells who holds a lock or who is in a team, so a thread that waits needs any of
    the program's other threads to go on."""

    frames = OpenMpFrames()

    def __init__(self, launch: Launch, waiters: Waiters) -> None:
        super().__init__(launch, waiters)
        self._teams: dict[ProcessState, dict[Vertex, ThreadState]] = {}
        self._waits: list[Wait] = []

    def take(self, waiter: Waiter) -> bool:
        state = waiter.state
        if not _waits_for_team(waiter.thread):
            return False
        if state not in self._teams:
            threads = {self.waiters.vertex_of(state, thread): thread for thread in state.threads}
            team = self._teams[state] = {v: t for v, t in threads.items() if _waits_for_team(t)}
            doubts = (_WORKER_RAN,) if _has_restless_worker(state) else ()
            for vertex in team:
                # With no other thread but idle workers, it could only be released by itself.
                targets = [other for other in threads if other != vertex] or [vertex]
                self._waits.append(Wait([vertex], targets, any_of=True, closed=True, doubts=doubts))
        return True

    def waits(self) -> Iterable[Wait]:
        return self._waits

    def facts(self, analysis: WaitAnalysis) -> Iterator[Fact]:
        for state, team in self._teams.items():
            if team.keys() <= analysis.graph.deadlocked:
                yield _team_fact(state, team)

    def waiting_for(self, analysis: WaitAnalysis, states: list[ProcessState]) -> str | None:
        is_ours = states[0].vertex in self._teams.get(states[0], ())
        return "its other threads" if is_ours else None


def _waits_for_team(thread: ThreadState) -> bool:
    return thread.status == Status.WAITING and thread.meaning.kind == "team"


def _has_restless_worker(state: ProcessState) -> bool:
    """Among the threads that were left out as the runtime's own."""
    kept = {thread.thread.tid for thread in state.threads}
    for thread in state.process.threads:
        if thread.tid in kept or thread.stack is None:
            continue
        frames = [f for at in (thread.stack, *thread.other_stacks) for f in state.node.stacks[at]]
        is_worker = any(is_openmp_library(frame.module) for frame in frames)
        if is_worker and not all(is_system(f) or is_openmp_library(f.module) for f in frames):
            return True
    return False


def _team_fact(state: ProcessState, team: dict[Vertex, ThreadState]) -> Fact:
    evidence = [
        f"thread {thread.thread.tid} of {state.name} waits {_AWAITED[thread.doing]}{at(thread)}"
        for thread in list(team.values())[: 2 * MAX_LISTED]
        if thread.doing in _AWAITED
    ]
    if len(state.process.threads) > len(state.threads):
        evidence.append("any other thread of the team is idle, or at the end of its region")
    has_lock = any(thread.doing in _LOCKS for thread in team.values())
    values = {"through": "openmp-lock" if has_lock else "openmp-barrier"}
    values["threads"] = listed(str(thread.thread.tid) for thread in team.values())
    return Fact("threads", [state], ranks_of([state]), evidence, values, waiters=team.keys())
