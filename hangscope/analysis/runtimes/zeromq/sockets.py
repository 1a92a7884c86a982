"""The sockets that a thread waits on, and the processes at their other ends."""

from typing import NamedTuple

from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import ProcessState, ThreadState
from hangscope.analysis.job.wording import listed
from hangscope.model.capture import Socket, ZmqSocket

# The pairs of types that may be connected, from zmq_socket(3).
_PAIRS = "PAIR-PAIR PUB-SUB PUB-XSUB XPUB-SUB XPUB-XSUB PUSH-PULL REQ-REP REQ-ROUTER DEALER-REP"
_PAIRS += " DEALER-ROUTER DEALER-DEALER ROUTER-ROUTER"
_COMPATIBLE = {frozenset(pair.split("-")) for pair in _PAIRS.split()}
_LOOPBACK = ("127.", "localhost:")


class Link(NamedTuple):
    """One socket that a thread waits on."""

    socket: ZmqSocket
    peers: list[ProcessState]
    has_strangers: bool  # a connection leads out of the capture, or to an endpoint not read
    is_unconnected: bool  # known only of TCP

    @property
    def text(self) -> str:
        socket = self.socket
        endpoint = f"{socket.transport}://{socket.address or socket.path}"
        return f"{socket.kind} {endpoint if socket.transport else 'with no endpoint'}"

    @property
    def short_text(self) -> str:
        names = (f"pid {peer.pid}" if peer.rank is None else peer.name for peer in self.peers)
        return f"{listed(names, most=2) or self.far_end}, on {self.text}"

    @property
    def far_end(self) -> str:
        if self.peers:
            return listed((peer.name for peer in self.peers), most=2)
        if self.has_strangers:
            return "a process outside the job"
        return "nobody" if self.is_unconnected else "an unknown peer"


def links_of(launch: Launch, state: ProcessState, thread: ThreadState) -> list[Link]:
    """libzmq waits for a socket on the descriptor that the socket gives as its ZMQ_FD."""
    fds = thread.syscall.fds if thread.syscall else ()
    sockets = (socket for socket in state.process.zmq_sockets or () if socket.fd in fds)
    return [_link(launch, state, socket) for socket in sockets]


def is_unbound(launch: Launch, state: ProcessState, link: Link) -> bool:
    """Return whether the job has both ends of a socket on this node, and neither has bound it."""
    if not link.is_unconnected or not (link.socket.address or "").startswith(_LOOPBACK):
        return False
    beside = [other.process for other in launch.by_host[state.node.host]]
    sockets = (socket for process in beside for socket in process.zmq_sockets or ())
    connections = (file.tcp for process in beside for file in process.files if file.tcp)
    has_other_end = any(s is not link.socket and shares_endpoint(link.socket, s) for s in sockets)
    return has_other_end and not any(_uses_port(c, link.socket) for c in connections)


def shares_endpoint(ours: ZmqSocket, theirs: ZmqSocket) -> bool:
    is_same = (ours.transport, _port_of(ours), ours.path) == (
        theirs.transport,
        _port_of(theirs),
        theirs.path,
    )
    return is_same and frozenset((ours.kind, theirs.kind)) in _COMPATIBLE


def _link(launch: Launch, state: ProcessState, socket: ZmqSocket) -> Link:
    if socket.transport == "tcp":
        ends = [launch.peer_of(state, connection) for connection in _connections(state, socket)]
        peers = list(dict.fromkeys(filter(None, ends)))
        # Only the last endpoint is read, and the socket may have been given others before.
        has_others = any(_is_unclaimed(state, file.tcp) for file in state.process.files if file.tcp)
        return Link(socket, peers, None in ends or has_others, not ends and not has_others)
    peers = [
        other
        for other in launch.by_host[state.node.host]
        if (other is state) == (socket.transport == "inproc")
        if any(shares_endpoint(socket, theirs) for theirs in other.process.zmq_sockets or ())
    ]
    return Link(socket, peers, False, False)


def _port_of(socket: ZmqSocket) -> str:
    return (socket.address or "").rpartition(":")[2]


def _uses_port(connection: Socket, socket: ZmqSocket) -> bool:
    ends = connection.local, connection.remote
    return any(end.endswith(f":{_port_of(socket)}") for end in ends)


def _connections(state: ProcessState, socket: ZmqSocket) -> list[Socket]:
    connections = (file.tcp for file in state.process.files if file.tcp)
    return [c for c in connections if c.state == "ESTABLISHED" and _uses_port(c, socket)]


def _is_unclaimed(state: ProcessState, connection: Socket) -> bool:
    """Return whether libzmq serves a connection that belongs to no endpoint that was read."""
    process = state.process
    io_threads = (t.syscall for t in process.threads if t.name.startswith("ZMQbg/IO") and t.syscall)
    served = (file.tcp for syscall in io_threads for file in state.awaited_files(syscall))
    is_claimed = any(_uses_port(connection, s) for s in process.zmq_sockets or () if s.address)
    return connection.state == "ESTABLISHED" and not is_claimed and connection in served
