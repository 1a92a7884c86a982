"""Runs in the copy of a process's interpreter, under the rules of python/question.py.

It lists the open sockets of pyzmq.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..python.object_question import frames_by_tid, named_objects

MAX_SOCKETS = 256
# In the order of their numbers in zmq.h.
KINDS = ("PAIR", "PUB", "SUB", "REQ", "REP", "DEALER", "ROUTER", "PULL", "PUSH", "XPUB", "XSUB")


def zeromq_sockets() -> "list[dict[str, Any]]":
    zmq = sys.modules.get("zmq")
    if not zmq:
        return []
    objects = [value for frames in frames_by_tid().values() for _, value in named_objects(frames)]
    sockets = [value for value in objects if issubclass(type(value), zmq.Socket)]
    contexts = [value for value in objects if issubclass(type(value), zmq.Context)]
    contexts += [socket.context for socket in sockets] + [zmq.Context._instance]
    sockets += [socket for context in set(filter(None, contexts)) for socket in context._sockets]
    records = (_socket_record(zmq, socket) for socket in list(set(sockets))[:MAX_SOCKETS])
    return sorted(filter(None, records), key=lambda record: record["fd"])


def _socket_record(zmq: "Any", socket: "Any") -> "dict[str, Any] | None":
    """Return None for a socket that is closed, or whose context is ending."""
    try:
        kind, fd, endpoint = (socket.get(o) for o in (zmq.TYPE, zmq.FD, zmq.LAST_ENDPOINT))
    except zmq.ZMQError:
        return None
    transport, _, rest = endpoint.decode(errors="replace").partition("://")
    return {
        "kind": KINDS[kind] if kind < len(KINDS) else "other",
        "fd": fd,
        "transport": transport,
        "address" if transport == "tcp" else "path": rest,
    }
