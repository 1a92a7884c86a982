"""What can run on a node: the collector, a shell script where it cannot, and short commands."""

import logging
from collections.abc import Callable
from typing import NamedTuple, Protocol

import msgspec
from msgspec.structs import replace

from hangscope.model.capture import Node
from hangscope.model.verbose import log
from hangscope.model.wire import OWN_PROCESS, Report, ReportReader, Request
from hangscope.sources.live.parcel.delivery import Sender
from hangscope.sources.live.parcel.scripts import RUN_SCRIPT, installed_script
from hangscope.sources.live.shell_fallback import ShellReader, shell_script
from hangscope.sources.live.transports.base import IMAGE_PATH

LOGGED_IN, EXITED, _RAN = "@hangscope-login", "@hangscope-exit", "@hangscope-ran"
# The user's own search path can lead to a filesystem that hangs.
_SETTINGS = f'export {OWN_PROCESS}=1 PATH="${{{IMAGE_PATH}:-/usr/bin:/bin}}"; exec sh -c "$@"'
# srun gives every node the same command, so the name comes from the node's environment. Its link
# outlives a program that fails on one node, so each node reports its own end and last error.
_START = (
    f'n=${{1:-$SLURMD_NODENAME}}; shift; echo; echo {LOGGED_IN} "$n"; exec 3>&1; '
    'e=$("$@" "$n" 2>&1 >&3 3>&- | tail -n 1); '
    f'echo; printf "%s %s %.300s" {EXITED} "$n" "$e"; echo'
)


class Reader(Protocol):
    def feed(self, line: bytes) -> Report | None: ...


class Program(NamedTuple):
    words: list[str]
    input: bytes
    reader: Callable[[], Reader]
    sender: Sender | None = None  # of a parcel, which goes before the input
    request: Request | None = None  # which follows the input

    def whole_input(self, layouts: dict[str, bytes]) -> bytes:
        """Return all that is sent, with the layouts that other nodes have learned by now."""
        if not self.request:
            return self.input
        request = replace(self.request, layouts=self.request.layouts | layouts)
        return self.input + msgspec.json.encode(request) + b"\n"

    def command(self, host: str) -> list[str]:
        return ["/bin/sh", "-c", _SETTINGS, "sh", _START, "sh", host, *self.words]


def collectors(request: Request) -> list[Program]:
    """Return the programs that start the install's collector, and that send one in its place.

    The collector's log is on if ours is."""
    request = replace(request, verbose=log.isEnabledFor(logging.DEBUG))
    return [
        Program(RUN_SCRIPT, installed_script(request.light), ReportReader, None, request),
        Program(RUN_SCRIPT, b"", ReportReader, Sender(request), request),
    ]


def shell_fallback(request: Request) -> Program:
    return Program(["sh", "-s"], shell_script(request), lambda: ShellReader(request))


def short_command(script: str) -> Program:
    """Return a program that runs `script` with the node's name in $1, and reports only its end."""
    return Program(["sh", "-s"], f'{script}\necho {_RAN} "$1"\n'.encode(), _ShortCommandReader)


class _ShortCommandReader:
    def feed(self, line: bytes) -> Report | None:
        word, _, host = line.decode(errors="replace").strip().partition(" ")
        return Report("done", Node(host)) if word == _RAN else None
