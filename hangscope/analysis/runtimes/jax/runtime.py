"""Reads JAX's waits as calls on groups. The messaging runtime matches them, and lays the blame."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import takewhile

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.facts.helpers import trouble_of
from hangscope.analysis.graph.waits import Doubt
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import ProcessState, Status, ranks_of
from hangscope.analysis.job.wording import MAX_LISTED, name_ranks, whereabouts
from hangscope.analysis.runtimes.jax.frames import INITIALIZE, SHUTDOWN, JaxFrames, call_as_written
from hangscope.analysis.runtimes.runtime import Runtime
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.model.capture import Communicator
from hangscope.model.frames.user_code import is_interpreter
from hangscope.model.ranksets import fold

_GIVES_UP = Doubt("JAX gives up after a timeout, and then ends the job")


class Jax(Runtime):
    frames = JaxFrames()

    @staticmethod
    def reviewed(launch: Launch) -> Launch:
        """Return the launch with a call and a group for each rank that waits for others."""
        users = launch.ranks_where(lambda state: state.model.jax or _is_in_call(state))
        for state in users:
            _adopt_call_of_pool(state)
        groups = _Groups(launch)
        for state in filter(_is_in_call, users):
            lead = state.own_lead()
            state.doubts += (_GIVES_UP,)
            # One wait of gloo's is one sleep, so a thread that woke has been served.
            if lead.doing.startswith("XLA") and lead.thread.wakeups:
                state.status = lead.status = Status.COMMUNICATING
            lead.group = groups.of(state) or lead.group
        return launch.with_ranks(launch.ranks.values()) if users else launch

    def facts(self, analysis: WaitAnalysis) -> Iterator[Fact]:
        yield from _rendezvous_facts(self.launch)
        leaving = self.launch.ranks_where(lambda state: state.lead.doing == SHUTDOWN)
        errors = {s: s.process.python.error for s in leaving if s.process.python}
        if failed := [state for state, error in errors.items() if error]:
            evidence = [f"{state.name} raised {errors[state]}" for state in failed[:MAX_LISTED]]
            evidence += whereabouts(self.launch.ranks.values())
            values = {"state": "failed", "error": errors[failed[0]] or ""}
            ranks = ranks_of(failed)
            yield Fact("process", failed, ranks, evidence, values, (), ranks, blame_is_certain=True)


def _is_in_call(state: ProcessState) -> bool:
    return state.lead.call is not None and state.lead.call.name.startswith(("jax", "XLA"))


def _adopt_call_of_pool(state: ProcessState) -> None:
    """A thread of XLA's pool may run the collective, while the program waits for its result."""
    inner = takewhile(lambda frame: not is_interpreter(frame), state.lead.site.native)
    if state.status != Status.BLOCKED or not any(map(Jax.frames.owns, inner)):
        return
    runners = [t for t in state.others if t.call and t.call.name.startswith("XLA")]
    if runners:
        lead = state.own_lead()
        lead.call = call_as_written(lead.site.python, runners[0].doing)
        has_moved = any(thread.thread.wakeups for thread in (lead, *runners))
        state.status = lead.status = Status.COMMUNICATING if has_moved else runners[0].status


class _Groups:
    """gloo connects each pair of a group's members once, which shows the group if there is one."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._connected = cache(self._read_connected)

    def of(self, state: ProcessState) -> Communicator | None:
        launch = self._launch
        is_on_everyone = state.lead.doing.startswith("jax") or launch.size == 2
        members = launch.everyone if is_on_everyone else self._connected(state)
        if not members:
            return None
        others = () if is_on_everyone else launch.states_of(members)
        is_clique = all(self._connected(other) == members for other in others)
        return Communicator(fold(members), context=0) if is_clique else None

    def _read_connected(self, state: ProcessState) -> frozenset[int]:
        """Return a rank and its peers, if it has equally many connections to each."""
        jax = state.process.jax
        if not jax:
            return frozenset()
        sockets = (file.tcp for file in state.process.files if file.tcp)
        to_peers = (
            socket
            for socket in sockets
            if not any(end.endswith(f":{jax.port}") for end in (socket.local, socket.remote))
        )
        peers = (self._launch.peer_of(state, socket) for socket in to_peers)
        counts = Counter(peer for peer in peers if peer and peer is not state)
        ranks = ranks_of((state, *counts))
        # Ranks that were not seen may be at the other end of the remaining connections.
        is_regular = len(set(counts.values())) == 1 and not self._launch.unseen
        return ranks if is_regular else frozenset()


def _rendezvous_facts(launch: Launch) -> Iterator[Fact]:
    meeting = launch.ranks_where(lambda state: state.lead.doing == INITIALIZE)
    if not any(state.status == Status.WAITING for state in meeting):
        return
    unplaced = launch.ranks_where(lambda state: state.lead.thread.python_stack is None)
    absent = launch.everyone - ranks_of(meeting) - ranks_of(unplaced)
    evidence = [f"{len(meeting)} of {launch.size} processes have come to {INITIALIZE}"]
    evidence += whereabouts(launch.ranks.values())
    troubles = [f"{s.name} {text}" for s in launch.others if (text := trouble_of(s))]
    evidence += troubles[:2]
    if launch.duplicates:
        evidence.append(f"claimed twice: {name_ranks(ranks_of(launch.duplicates))}")
    values = {"stage": "rendezvous"}
    values["absent"] = name_ranks(absent) if absent else "a connection to the coordinator"
    yield Fact("startup", meeting, absent, evidence, values, confidence="high" if absent else "low")
