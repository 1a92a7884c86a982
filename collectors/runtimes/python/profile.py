"""Many samples of an interpreter's main thread, through py-spy, which does not pause it."""

import signal
import subprocess
import threading
import time

import msgspec

from hangscope.model.capture import Frame, Stack

from ...own_programs import start_py_spy
from ...target.descriptors import memory_file

RUN_SECONDS = 5  # of one py-spy, which would outlive a collector that is killed by no more
EXIT_SECONDS = 1
MAX_RATE = 50


class _SpeedscopeFrame(msgspec.Struct):
    name: str
    file: str | None = None
    line: int | None = None


class _Shared(msgspec.Struct):
    frames: list[_SpeedscopeFrame]


class _ThreadProfile(msgspec.Struct):
    name: str
    samples: list[list[int]]  # in the order of time, each with its outermost frame first


class _Speedscope(msgspec.Struct):
    profiles: list[_ThreadProfile]
    shared: _Shared


def sample_main_thread(pid: int, interval: float, stopped: threading.Event) -> list[Stack]:
    """Return its stacks, in the order of time, until `stopped` is set. Raises OSError."""
    rate = max(1, min(MAX_RATE, round(1 / interval)))
    stacks: list[Stack] = []
    while not stopped.is_set():
        began = time.monotonic()
        stacks += _main_stacks(_record(pid, rate, stopped))
        if time.monotonic() - began < RUN_SECONDS:
            break
    return stacks


def _record(pid: int, rate: int, stopped: threading.Event) -> bytes:
    options = f"--nonblocking --idle --threads --full-filenames --format speedscope --rate {rate}"
    with open(memory_file("profile"), "rb") as output:
        command = ["record", *options.split(), "--duration", str(RUN_SECONDS)]
        command += ["--pid", str(pid), "--output", f"/proc/self/fd/{output.fileno()}"]
        spy = start_py_spy(command, output.fileno())
        while spy.poll() is None and not stopped.wait(0.1):
            continue
        spy.send_signal(signal.SIGINT)  # on which it writes what it has
        try:
            spy.wait(EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            spy.kill()
        return output.read()


def _main_stacks(document: bytes) -> list[Stack]:
    try:
        parsed = msgspec.json.decode(document, type=_Speedscope)
    except msgspec.DecodeError:
        return []  # it was stopped before its first sample
    frames = [Frame(frame.name, frame.file, frame.line) for frame in parsed.shared.frames]
    # An interpreter that has not imported threading has one thread, with no name.
    threads = [t for t in parsed.profiles if "MainThread" in t.name or len(parsed.profiles) == 1]
    samples = threads[0].samples if threads else []
    return [tuple(frames[at] for at in reversed(sample) if frames[at].line) for sample in samples]
