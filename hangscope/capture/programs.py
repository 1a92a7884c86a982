"""The two programs that can run on a node: the collector, and a shell script where it cannot."""

import os
import sys
from collections.abc import Callable
from typing import NamedTuple, Protocol

import msgspec

from hangscope.capture.shell_fallback import ShellReader, shell_script
from hangscope.model.wire import OWN_PROCESS, Report, ReportReader, Request

LOGGED_IN = "@hangscope-login"
# A Python from a module system may need these to start.
_PYTHON_SETTINGS = ("LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE")
# srun gives every node the same command, so the name comes from the node's environment.
_START = f'n=${{1:-$SLURMD_NODENAME}}; shift; echo; echo {LOGGED_IN} "$n"; exec "$@" "$n"'


class Reader(Protocol):
    def feed(self, line: bytes) -> Report | None: ...


class Program(NamedTuple):
    words: list[str]
    input: bytes
    reader: Callable[[], Reader]

    def command(self, host: str) -> list[str]:
        return ["env", f"{OWN_PROCESS}=1", "sh", "-c", _START, "sh", host, *self.words]


def collector(request: Request) -> Program:
    settings = [f"{name}={os.environ[name]}" for name in _PYTHON_SETTINGS if name in os.environ]
    words = ["env", *settings, sys.executable, "-P", "-m", "hangscope.collectors"]
    return Program(words, msgspec.json.encode(request) + b"\n", ReportReader)


def shell_fallback(request: Request) -> Program:
    return Program(["sh", "-s"], shell_script(request), lambda: ShellReader(request))
