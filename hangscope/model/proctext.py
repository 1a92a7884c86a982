"""Parsers for the text of /proc. They skip what they cannot read."""

import ipaddress
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from hangscope.model.capture import File, FileKind, Mount, Socket

TCP_STATES = [
    "UNKNOWN",
    "ESTABLISHED",
    "SYN_SENT",
    "SYN_RECV",
    "FIN_WAIT1",
    "FIN_WAIT2",
    "TIME_WAIT",
    "CLOSE",
    "CLOSE_WAIT",
    "LAST_ACK",
    "LISTEN",
    "CLOSING",
]
_ENDPOINT = r"([0-9A-F]{8}|[0-9A-F]{32}):([0-9A-F]{4})"
_TCP_ROW = re.compile(
    rf": {_ENDPOINT} {_ENDPOINT} 0([0-9AB]) ([0-9A-F]{{8}}):([0-9A-F]{{8}}) \S+ ([0-9A-F]{{8}})"
    r" +\d+ +\d+ (\d{1,20})"
)
_STAT = re.compile(r"\d+ \((.*)\) (\S) ((?:-?\d{1,20} ){19})", re.DOTALL | re.ASCII)
_MOUNT = re.compile(r"^(\S*) (\S+) (\S+) ", re.MULTILINE | re.ASCII)
_O_ACCMODE = 3


class Stat(NamedTuple):
    name: str
    state: str
    parent: int
    user_ticks: int
    system_ticks: int
    start_ticks: int
    children_ticks: int = 0  # of the children that it has reaped
    exit_status: int | None = None  # of a zombie
    last_cpu: int | None = None


class RawSyscall(NamedTuple):
    number: int  # -1 for a thread that is blocked outside any syscall
    arguments: tuple[int, ...]
    sp: int
    pc: int


def parse_stat(text: str) -> Stat | None:
    match = _STAT.match(text)
    if not match:
        return None
    numbers = [int(word) for word in match[3].split()]
    stat = Stat(match[1], match[2], numbers[0], numbers[10], numbers[11], numbers[18])
    rest = text[match.end() :].split()  # from the 23rd field on
    return stat._replace(
        children_ticks=numbers[12] + numbers[13],
        exit_status=_number_at(rest, 52 - 23) if stat.state == "Z" else None,
        last_cpu=_number_at(rest, 39 - 23),
    )


def _number_at(words: list[str], index: int) -> int | None:
    word = words[index] if index < len(words) else ""
    return int(word) if word.isdecimal() and len(word) < 10 else None


def parse_fields(text: str) -> dict[str, str]:
    """Parse the `name: value` lines of status, io, fdinfo and cpuinfo."""
    pairs = (line.partition(":") for line in text.split("\n"))
    return {name.strip(): value.strip() for name, colon, value in pairs if colon}


def parse_syscall(text: str) -> RawSyscall | None:
    """Parse a thread's `syscall` file. Return None for a thread that is running."""
    try:
        number, *arguments, sp, pc = (int(word, 0) for word in text.split())
    except ValueError:
        return None
    return RawSyscall(number, tuple(arguments), sp, pc) if len(arguments) in (0, 6) else None


def parse_tcp(text: str) -> dict[str, Socket]:
    """Return the sockets in net/tcp or net/tcp6, each under the name that its fd links to."""
    return {
        f"socket:[{row[8]}]": Socket(
            _endpoint(row[0], row[1]),
            _endpoint(row[2], row[3]),
            TCP_STATES[int(row[4], 16)],
            unsent=int(row[5], 16),
            unread=int(row[6], 16),
            retransmits=int(row[7], 16),
        )
        for row in _TCP_ROW.findall(text)
    }


def _endpoint(address: str, port: str) -> str:
    raw = bytes.fromhex(address)
    parsed = ipaddress.ip_address(b"".join(raw[at : at + 4][::-1] for at in range(0, len(raw), 4)))
    return f"{getattr(parsed, 'ipv4_mapped', None) or parsed}:{int(port, 16)}"


def parse_file(fd: int, target: str, fdinfo: str) -> File:
    file = File(fd, _file_kind(target), target)
    if flags := re.search(r"^flags:\s+([0-7]{1,12})$", fdinfo, re.MULTILINE):
        file.writable = bool(int(flags[1], 8) & _O_ACCMODE)
    if file.kind == "file" and (position := re.match(r"pos:\s+([0-9]{1,18})\n", fdinfo)):
        file.position = int(position[1])
    if modes := re.findall(r"^lock:.*\b(READ|WRITE)\b", fdinfo, re.MULTILINE):
        file.lock = "write" if "WRITE" in modes else "read"
    file.watches = tuple(map(int, re.findall(r"^tfd:\s+([0-9]{1,9})", fdinfo, re.MULTILINE)))
    return file


def _file_kind(target: str) -> FileKind:
    if target.startswith("/"):
        return "device" if re.match(r"/dev/(?!shm/)", target) else "file"
    if target.startswith("pipe:"):
        return "pipe"
    if target.startswith("socket:"):
        return "socket"
    return "epoll" if "eventpoll" in target else "other"


def mounts_holding(text: str, paths: Iterable[str]) -> list[Mount]:
    """Return the mounts on which these files lie, from the text of /proc/PID/mounts."""
    rows = (map(_unescaped, row) for row in _MOUNT.findall(text))
    table = {point: Mount(point, filesystem, source) for source, point, filesystem in rows}
    used = set()
    for path in {os.path.dirname(path) for path in paths}:
        while path not in table and path != os.path.dirname(path):
            path = os.path.dirname(path)
        used.add(path)
    return [table[point] for point in sorted(used) if point in table]


def _unescaped(word: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), word)
