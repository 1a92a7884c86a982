"""TCP sockets, and the bytes that each has carried, which only sock_diag(7) tells."""

import socket
import struct
from collections.abc import Iterator

from hangscope.model.capture import Socket
from hangscope.model.proctext import parse_tcp
from hangscope.model.verbose import Attempt

from ..target import procfs

NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, DUMP_REQUEST = 4, 20, 0x301
INET_DIAG_INFO, ESTABLISHED = 2, 1 << 1
HEADER, INODE_OFFSET, MESSAGE_SIZE, BYTES_ACKED_OFFSET = 16, 68, 72, 120


def tcp_sockets(pid: int) -> dict[str, Socket]:
    """All those of the process's network namespace."""
    return parse_tcp(procfs.read(f"/proc/{pid}/net/tcp") + procfs.read(f"/proc/{pid}/net/tcp6"))


def tcp_traffic() -> dict[str, int] | None:
    """Bytes acknowledged and received, by what the socket's fds link to."""
    with Attempt("count the bytes of TCP sockets", OSError, struct.error):
        return dict([*_dump(socket.AF_INET), *_dump(socket.AF_INET6)])
    return None


def _dump(family: int) -> Iterator[tuple[str, int]]:
    wanted = 1 << (INET_DIAG_INFO - 1)
    request = struct.pack("BBBxI48x", family, socket.IPPROTO_TCP, wanted, ESTABLISHED)
    header = struct.pack("IHH8x", HEADER + len(request), SOCK_DIAG_BY_FAMILY, DUMP_REQUEST)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_SOCK_DIAG) as netlink:
        netlink.settimeout(2)
        netlink.send(header + request)
        while True:
            for kind, message in _records(netlink.recv(1 << 20), "IH10x"):
                if kind != SOCK_DIAG_BY_FAMILY:
                    return
                (inode,) = struct.unpack_from("I", message, INODE_OFFSET)
                if info := dict(_records(message[MESSAGE_SIZE:], "HH")).get(INET_DIAG_INFO):
                    counts = struct.unpack_from("QQ", info, BYTES_ACKED_OFFSET)
                    yield f"socket:[{inode}]", sum(counts)


def _records(data: bytes, header: str) -> Iterator[tuple[int, bytes]]:
    at, size = 0, struct.calcsize(header)
    while at + size <= len(data):
        length, kind = struct.unpack_from(header, data, at)
        yield kind, data[at + size : at + length]
        at += max(size, length + -length % 4)  # records are aligned
