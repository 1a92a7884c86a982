"""Ending a launch with all its ranks. A launcher that is stuck itself would leave them spinning."""

import contextlib
import dataclasses
import shlex
import signal
import time

import psutil
from msgspec.structs import replace

from hangscope.guard.notices import say
from hangscope.hosts import fold_hosts
from hangscope.model.capture import Capture, Node
from hangscope.sources.live import programs
from hangscope.sources.live.fanout import run_once
from hangscope.sources.live.launchers import family_of
from hangscope.sources.live.schedulers.base import Target
from hangscope.sources.live.transports.registry import TransportChoice, routes_to

GRACE_SECONDS = 5
SWEEP_SECONDS = 30
# The name guards against a pid that has been reused since the capture.
_END = 'end() { IFS= read -r name <"/proc/$1/comm" && [ "$name" = "$2" ] && kill -s KILL "$1"; }'


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.AccessDenied)


def end_family(root: psutil.Process) -> None:
    """SIGTERM first, so that the launcher can clean up after its ranks."""
    family = family_of(root)
    _signal(family, signal.SIGTERM)
    _signal(family, signal.SIGCONT)
    end = time.monotonic() + GRACE_SECONDS
    while any(map(is_alive, family)) and time.monotonic() < end:
        time.sleep(0.05)
    _signal(family_of(*family), signal.SIGKILL)


def end_survivors(target: Target, capture: Capture, transport: TransportChoice) -> None:
    cases = "".join(f"{shlex.quote(node.host)}) {_orders(node)} ;;\n" for node in capture.nodes)
    script = f'{_END}\ncase "$1" in\n{cases}esac 2>/dev/null'
    reached = replace(target.job, hosts=[node.host for node in capture.nodes])
    routes = routes_to(dataclasses.replace(target, job=reached), transport)
    peers = run_once(routes, programs.short_command(script), SWEEP_SECONDS)
    missed = set(target.job.hosts) - {peer.host for peer in peers if peer.stage == "done"}
    if missed:
        say(f"{fold_hosts(missed)} could not be checked for ranks that outlived their launcher.")


def _orders(node: Node) -> str:
    """One whose environment could not be read is only presumed to be the job's."""
    certain = (p for p in node.processes if p.role != "other" or (p.command and p.executable))
    return "".join(f"end {process.pid} {shlex.quote(process.name)}; " for process in certain) + ":"


def _signal(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)
