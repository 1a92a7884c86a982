"""Waits on ZeroMQ's sockets. Each is open, since anyone may connect to an endpoint."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Vertex, Wait
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.progress import was_seen_working
from hangscope.analysis.job.sites import FrameRules, module_name, place
from hangscope.analysis.job.states import ProcessState, Status, ranks_of
from hangscope.analysis.job.ways_out import could_act
from hangscope.analysis.job.wording import MAX_LISTED, doing_at, listed
from hangscope.analysis.runtimes.runtime import Runtime
from hangscope.analysis.runtimes.zeromq.sockets import Link, is_unbound, links_of, shares_endpoint
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter, Waiters
from hangscope.model.capture import Frame, Stack

RECEIVE, SEND, POLL, TERMINATE = "zmq_recv", "zmq_send", "zmq_poll", "zmq_ctx_term"
_CALLS = {
    RECEIVE: re.compile(r"zmq_(msg_recv|recv(msg)?)"),
    SEND: re.compile(r"zmq_(msg_send|send(msg|_const)?)"),
    POLL: re.compile(r"zmq_(p?poll|poller_wait(_all)?)"),
    TERMINATE: re.compile(r"zmq_(ctx_term|ctx_destroy|term)|zmq::ctx_t::terminate"),
}
MAX_DEPTH = 10
_STANDING_BY = ("ROUTER", "XSUB", "XPUB", "other")  # a broker may be idle until a client comes


class ZeroMqFrames(FrameRules):
    def owns(self, frame: Frame) -> bool:
        return module_name(frame).startswith("libzmq")

    def wait_name(self, native: Stack, python: Stack) -> str | None:
        names = [frame.function or "" for frame in native[:MAX_DEPTH] if self.owns(frame)]
        calls = (call for name in names[::-1] for call in _CALLS if _CALLS[call].fullmatch(name))
        return next(calls, None)


class _Waiting(NamedTuple):
    waiter: Waiter
    links: list[Link]

    @property
    def is_timed(self) -> bool:
        syscall = self.waiter.thread.syscall
        return not syscall or syscall.timed

    @property
    def socket_types(self) -> set[str]:
        return {link.socket.kind for link in self.links}

    @property
    def line(self) -> str:
        sockets = listed((f"{k.text}, whose other end is {k.far_end}" for k in self.links), "; ", 2)
        line = f"{self.waiter.state.name} is {doing_at(self.waiter.thread)}"
        return f"{line}, on {sockets}" if sockets else line


class ZeroMq(Runtime):
    frames = ZeroMqFrames()

    def __init__(self, launch: Launch, waiters: Waiters) -> None:
        super().__init__(launch, waiters)
        self._waiting: dict[Vertex, _Waiting] = {}
        self._waits: list[Wait] = []

    def take(self, waiter: Waiter) -> bool:
        thread = waiter.thread
        if thread.site.wait_name not in _CALLS or thread.status != Status.BLOCKED:
            return False
        links = links_of(self.launch, waiter.state, thread)
        self._waiting[waiter.vertex] = _Waiting(waiter, links)
        peers = [peer for link in links for peer in link.peers if peer is not waiter.state]
        targets = list(dict.fromkeys(map(self.waiters.vertex_of, peers)))
        label = listed((link.short_text for link in links), "; ", most=2)
        wait = Wait(waiter.vertices, targets, any_of=True, label=label)
        is_all_read = thread.syscall is not None and len(thread.syscall.fds) == len(links)
        wait.may_end = not is_all_read or any(k.has_strangers or not k.peers for k in links)
        self._waits.append(wait)
        return True

    def waits(self) -> list[Wait]:
        return self._waits

    def facts(self, analysis: WaitAnalysis) -> Iterator[Fact]:
        graph = analysis.graph
        # A process at work may be connected through an endpoint that was not read.
        is_at_rest = self._waiting and not any(map(was_seen_working, self.launch.processes))
        for cycle in graph.cycles(self._waiting.keys() & graph.deadlocked) if is_at_rest else ():
            inside = [waiting for vertex, waiting in self._waiting.items() if vertex in cycle]
            if all(cycle.issuperset(graph.targets(v)) for v in cycle) and _is_deadlock(inside):
                yield _fact(inside, _kind_of_cycle(inside))
        for waiting in self._waiting.values():
            if own := self._own_fault(analysis, waiting):
                yield _fact([waiting], own)

    def annotate(self, analysis: WaitAnalysis, fact: Fact) -> None:
        """Say who waits on a socket for the processes that a fault lies in."""
        if fact.kind in ("threads", "tasks", "pool"):
            behind = [w for w in self._waiting.values() if _leads_to(w, list(fact.subjects))]
            fact.evidence = [*fact.evidence, *(waiting.line for waiting in behind[:2])]

    def waiting_for(self, analysis: WaitAnalysis, states: list[ProcessState]) -> str | None:
        vertex = states[0].vertex
        return analysis.graph.wait_of(vertex).label if vertex in self._waiting else None

    def _own_fault(self, analysis: WaitAnalysis, waiting: _Waiting) -> str | None:
        doing, links = waiting.waiter.thread.doing, waiting.links
        if doing == TERMINATE:
            return "terminate"
        if len(links) == 1 and is_unbound(self.launch, waiting.waiter.state, links[0]):
            return "unbound"
        needs_peer = doing == SEND or waiting.socket_types == {"REQ"}
        if needs_peer and not waiting.is_timed and links and links[0].is_unconnected:
            return "no-peer"
        peers = [peer for link in links for peer in link.peers]
        stopped = [peer for peer in peers if peer.status == Status.STOPPED]
        stuck = [peer for peer in peers if peer.vertex in analysis.graph.deadlocked]
        if stopped or any(peer.lead.doing == "Lock.acquire" for peer in stuck):
            return "peer"
        return None


def _leads_to(waiting: _Waiting, states: list[ProcessState]) -> bool:
    return any(peer in states for link in waiting.links for peer in link.peers)


def _kind_of_cycle(inside: list[_Waiting]) -> str:
    if any(waiting.waiter.thread.doing == SEND for waiting in inside):
        return "send"
    if any("SUB" in waiting.socket_types for waiting in inside):
        return "subscription"
    return "reply" if _awaits_reply(inside) else "receive"


def _awaits_reply(inside: list[_Waiting]) -> bool:
    """A REQ socket receives only after a request, and a REP socket only once it has replied."""
    requests = (w for w in inside if w.socket_types == {"REQ"} and not w.is_timed)
    replies = [link.socket for w in inside if w.socket_types == {"REP"} for link in w.links]
    return any(shares_endpoint(w.links[0].socket, socket) for w in requests for socket in replies)


def _is_deadlock(inside: list[_Waiting]) -> bool:
    """Tell processes that wait for each other from those that are all idle."""
    others = (t for w in inside for t in w.waiter.state.threads if t is not w.waiter.thread)
    can_go_on = any(could_act(t) and not t.thread.only_reports for t in others)
    may_be_idle = any(w.is_timed or not w.socket_types.isdisjoint(_STANDING_BY) for w in inside)
    return _awaits_reply(inside) or not (can_go_on or may_be_idle)


def _fact(inside: list[_Waiting], fault: str) -> Fact:
    states, first = [waiting.waiter.state for waiting in inside], inside[0]
    evidence = [waiting.line for waiting in inside[:MAX_LISTED]]
    peers = [peer for link in first.links for peer in link.peers if fault == "peer"]
    evidence += [f"{peer.name} is {doing_at(peer.lead)}" for peer in peers[:MAX_LISTED]]
    values = {
        "fault": fault,
        "socket": first.links[0].text if first.links else "",
        "location": place(first.waiter.thread.site.location),
        "other_location": place(inside[-1].waiter.thread.site.location),
    }
    return Fact("sockets", states, ranks_of(peers) or ranks_of(states), evidence, values)
