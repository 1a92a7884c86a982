"""OpenSHMEM's flags and locks. Its barriers and collectives go to the messaging runtime."""

import re
from collections.abc import Iterator

from hangscope.analysis.blame.routes import MAX_RANKS, Routes
from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Wait, Waitpoint
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.sites import FrameRules, place
from hangscope.analysis.job.states import ProcessState, Status, ranks_of
from hangscope.analysis.job.wording import MAX_LISTED, name_ranks, whereabouts
from hangscope.analysis.runtimes.runtime import Runtime
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter, Waiters
from hangscope.model.capture import Communicator, Frame, Stack
from hangscope.model.frames.shmem_names import PUT, is_shmem_library, shmem_entry
from hangscope.model.ranksets import fold

SET_LOCK = "shmem_set_lock"
_ON_EVERYONE = re.compile(r"shmem_((barrier|sync)_all|finalize|([mc]|re)alloc|align|free)")
_ANY_PE = Waitpoint("anyone", "shmem", "any PE")


class ShmemFrames(FrameRules):
    def owns(self, frame: Frame) -> bool:
        return is_shmem_library(frame)

    def call_span(self, native: Stack) -> range | None:
        """A call may go through MPI, whose progress loop calls OpenSHMEM again."""
        entry = shmem_entry(native)
        inside = [at for at, frame in enumerate(native) if is_shmem_library(frame)]
        return range(inside[0], entry[1] + 1) if entry else None


class Shmem(Runtime):
    frames = ShmemFrames()

    @staticmethod
    def reviewed(launch: Launch) -> Launch:
        """Return the launch with the group of the calls that have no argument for it."""
        if states := launch.ranks_where(lambda state: _ON_EVERYONE.fullmatch(state.lead.doing)):
            everyone = Communicator(fold(launch.everyone), context=0)
            for state in states:
                state.own_lead().group = everyone
            launch.forget_classes()
        return launch

    def __init__(self, launch: Launch, waiters: Waiters) -> None:
        super().__init__(launch, waiters)
        self._waiting: list[Waiter] = []

    def take(self, waiter: Waiter) -> bool:
        thread = waiter.thread
        is_ours = _waits_on_memory(waiter.state) and thread is waiter.state.lead
        if is_ours and thread.status == Status.WAITING:
            self._waiting.append(waiter)
        return is_ours

    def waits(self) -> Iterator[Wait]:
        """Any PE can write to another's memory, and nothing else can."""
        for waiter in self._waiting:
            yield Wait(waiter.vertices, [_ANY_PE], closed=True)
        if self._waiting:
            yield Wait([_ANY_PE], self.launch.everyone, any_of=True, closed=True)

    def facts(self, analysis: WaitAnalysis) -> Iterator[Fact]:
        stuck = [w for w in self._waiting if w.vertex in analysis.graph.deadlocked]
        if not stuck:
            return
        states = [state for waiter in stuck for state in waiter.states]
        at_flag = [state for state in states if state.lead.doing != SET_LOCK]
        waiting = at_flag or states
        evidence = whereabouts(self.launch.ranks.values())
        values = {
            "pattern": "flag" if at_flag else "lock",
            "waiters": name_ranks(ranks_of(waiting)),
        }
        values |= {"location": place(waiting[0].lead.site.location), "call": waiting[0].lead.doing}
        fact = Fact("shmem", waiting, ranks_of(waiting), evidence, values, waiters=ranks_of(states))
        if at_flag:
            _blame_writer(fact, self.launch)
        else:
            _blame_holder(fact, self.launch.everyone - ranks_of(states))
        yield fact

    def waiting_for(self, analysis: WaitAnalysis, states: list[ProcessState]) -> str | None:
        if not _waits_on_memory(states[0]):
            return None
        return "the lock's holder" if states[0].lead.doing == SET_LOCK else "a put from any PE"


def _waits_on_memory(state: ProcessState) -> bool:
    return state.lead.doing.startswith("shmem_") and state.lead.meaning.kind == "window"


def _blame_writer(fact: Fact, launch: Launch) -> None:
    """Blames the PEs whose source led them round a put to a PE that waits, where no PE made one."""
    routes = Routes(launch)
    puts = [
        (rank, step)
        for rank in list(launch.ranks)[:MAX_RANKS]
        for step in routes.of(rank)
        if step.call.name == PUT and step.call.order != "later"
    ]
    may_have_got = {step.peer for _, step in puts if step.is_taken is not False}
    if None in may_have_got or launch.size > MAX_RANKS:
        return
    left_out = [(rank, step) for rank, step in puts if step.peer in fact.culprits - may_have_got]
    writers = frozenset(rank for rank, _ in left_out)
    # Where several PEs went round the same put, as under `if (me == 0)`, none of them owed it.
    if not left_out or len(writers) > len({step.peer for _, step in left_out}):
        return
    fact.culprits, fact.confidence = writers, "medium"
    fact.values |= {"pattern": "put", "put": left_out[0][1].place}
    fact.evidence += [
        f"inferred: the condition around the put at {step.place}, to rank {step.peer}, "
        f"is false on rank {rank}"
        for rank, step in left_out[:MAX_LISTED]
    ]


def _blame_holder(fact: Fact, elsewhere: frozenset[int]) -> None:
    """The lock is not read. Its holder is taken to be among the PEs that do not wait for one."""
    fact.confidence = "medium"
    if elsewhere:
        fact.culprits = elsewhere
        fact.evidence.append("inferred: the holder is a PE that does not wait for a lock")
        fact.tied = [frozenset([rank]) for rank in sorted(elsewhere)] if len(elsewhere) > 1 else []
    else:
        fact.values["pattern"] = "locks"
