"""TCP sockets, the bytes that each has carried, and the peers of Unix sockets."""

import os
import socket
import struct
from collections.abc import Collection, Iterator, Mapping

from hangscope.model.capture import Socket
from hangscope.model.proctext import parse_tcp
from hangscope.model.verbose import Attempt

from ..progress.ways_out import borrowed_socket, socket_option
from ..target import procfs

NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, DUMP_REQUEST = 4, 20, 0x301
INET_DIAG_INFO, ESTABLISHED = 2, 1 << 1
UNIX_SHOW_PEER, UNIX_DIAG_PEER, UNIX_MESSAGE_SIZE = 4, 2, 16
HEADER, INODE_OFFSET, MESSAGE_SIZE, BYTES_ACKED_OFFSET = 16, 68, 72, 120


class SocketTables:
    """Reads each network namespace's table once: the kernel walks a huge hash table for it."""

    def __init__(self) -> None:
        self._by_namespace: dict[str, dict[str, Socket]] = {}

    def of(self, pids: Collection[int]) -> dict[str, Socket]:
        """All the TCP sockets of the namespaces that the processes are in."""
        found: dict[str, Socket] = {}
        for namespace, pid in {_namespace_of(pid): pid for pid in pids}.items():
            key = namespace or f"that of {pid}"
            if not self._by_namespace.get(key):
                tables = (procfs.read(f"/proc/{pid}/net/{name}") for name in ("tcp", "tcp6"))
                self._by_namespace[key] = parse_tcp("".join(tables))
            found |= self._by_namespace[key]
        return found


def tcp_sockets(pids: Collection[int]) -> dict[str, Socket]:
    return SocketTables().of(pids)


def tcp_traffic(pids: Collection[int], sockets: Mapping[str, Socket]) -> dict[str, int]:
    """Bytes acknowledged and received, by what a connection's fds link to.

    sock_diag sees only our own namespace, so the processes' other connections are asked one by
    one. Those that could not be counted are left out."""
    counts = {}
    with Attempt("count the bytes of all TCP sockets", OSError, struct.error):
        counts = dict([*_dump(socket.AF_INET), *_dump(socket.AF_INET6)])
    own = _namespace_of(os.getpid())
    for pid in [pid for pid in pids if not counts or _namespace_of(pid) != own]:
        with Attempt(f"count the bytes of the sockets of pid {pid}", OSError, struct.error):
            for fd in procfs.numbered_entries(f"/proc/{pid}/fd"):
                link = procfs.link(f"/proc/{pid}/fd/{fd}") or ""
                if link in sockets and sockets[link].state == "ESTABLISHED" and link not in counts:
                    counts[link] = _count_of(pid, fd)
    return counts


def _namespace_of(pid: int) -> str | None:
    return procfs.link(f"/proc/{pid}/ns/net")


def _count_of(pid: int, fd: int) -> int:
    with borrowed_socket(pid, fd) as borrowed:
        info = socket_option(borrowed, socket.IPPROTO_TCP, socket.TCP_INFO, BYTES_ACKED_OFFSET + 16)
    return _bytes_carried(info)


def _bytes_carried(tcp_info: bytes) -> int:
    acknowledged, received = struct.unpack_from("QQ", tcp_info, BYTES_ACKED_OFFSET)
    return int(acknowledged + received)


def _dump(family: int) -> Iterator[tuple[str, int]]:
    wanted = 1 << (INET_DIAG_INFO - 1)
    for message in _diagnose(
        struct.pack("BBBxI48x", family, socket.IPPROTO_TCP, wanted, ESTABLISHED)
    ):
        (inode,) = struct.unpack_from("I", message, INODE_OFFSET)
        if info := dict(_records(message[MESSAGE_SIZE:], "HH")).get(INET_DIAG_INFO):
            yield f"socket:[{inode}]", _bytes_carried(info)


def unix_peers() -> dict[str, str]:
    """Returns the far end of each connected Unix socket in our namespace. Raises OSError."""
    peers = {}
    for message in _diagnose(struct.pack("B3xI4xI8x", socket.AF_UNIX, ESTABLISHED, UNIX_SHOW_PEER)):
        (inode,) = struct.unpack_from("4xI", message)
        if peer := dict(_records(message[UNIX_MESSAGE_SIZE:], "HH")).get(UNIX_DIAG_PEER):
            peers[f"socket:[{inode}]"] = f"socket:[{struct.unpack('I', peer)[0]}]"
    return peers


def _diagnose(request: bytes) -> Iterator[bytes]:
    """Yields the kernel's answers to a sock_diag(7) request."""
    header = struct.pack("IHH8x", HEADER + len(request), SOCK_DIAG_BY_FAMILY, DUMP_REQUEST)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_SOCK_DIAG) as netlink:
        netlink.settimeout(2)
        netlink.send(header + request)
        while True:
            for kind, message in _records(netlink.recv(1 << 20), "IH10x"):
                if kind != SOCK_DIAG_BY_FAMILY:
                    return
                yield message


def _records(data: bytes, header: str) -> Iterator[tuple[int, bytes]]:
    at, size = 0, struct.calcsize(header)
    while at + size <= len(data):
        length, kind = struct.unpack_from(header, data, at)
        yield kind, data[at + size : at + length]
        at += max(size, length + -length % 4)  # records are aligned
