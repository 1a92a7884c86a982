"""What can run on a node: the collector, a shell script where it cannot, and short commands."""

import logging
import os
import sys
from collections.abc import Callable
from typing import NamedTuple, Protocol

import msgspec
from msgspec.structs import replace

from hangscope.model.capture import Node
from hangscope.model.verbose import log
from hangscope.model.wire import OWN_PROCESS, Report, ReportReader, Request
from hangscope.sources.live.shell_fallback import ShellReader, shell_script

LOGGED_IN, EXITED, _RAN = "@hangscope-login", "@hangscope-exit", "@hangscope-ran"
# A Python from a module system may need these to start.
_PYTHON_SETTINGS = ("LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PATH")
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

    def command(self, host: str) -> list[str]:
        settings = [f"{OWN_PROCESS}=1", "PATH=/usr/bin:/bin"]
        return ["/usr/bin/env", *settings, "sh", "-c", _START, "sh", host, *self.words]


def collector(request: Request) -> Program:
    """Return the program that starts this install's collector, with its log on if ours is."""
    request = replace(request, verbose=log.isEnabledFor(logging.DEBUG))
    settings = [f"{name}={os.environ[name]}" for name in _PYTHON_SETTINGS if name in os.environ]
    words = ["env", *settings, sys.executable, "-P", "-m", "hangscope.collectors"]
    return Program(words, msgspec.json.encode(request) + b"\n", ReportReader)


def shell_fallback(request: Request) -> Program:
    return Program(["sh", "-s"], shell_script(request), lambda: ShellReader(request))


def short_command(script: str) -> Program:
    """Return a program that runs `script` with the node's name in $1, and reports only its end."""
    return Program(["sh", "-s"], f'{script}\necho {_RAN} "$1"\n'.encode(), _ShortCommandReader)


class _ShortCommandReader:
    def feed(self, line: bytes) -> Report | None:
        word, _, host = line.decode(errors="replace").strip().partition(" ")
        return Report("done", Node(host)) if word == _RAN else None
