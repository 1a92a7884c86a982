"""Reads Python stacks through py-spy, which does not pause the interpreter."""

import re
import subprocess
from collections.abc import Sequence

import msgspec

from hangscope.model.capture import Frame, Stack

from ...own_programs import run_py_spy
from ...target.interface import Mapping

SECONDS = 10
ATTEMPTS = 3  # a running interpreter can change under py-spy's hands
MAX_FRAMES = 256
_INTERPRETER = re.compile(r"/(lib)?python3(\.\d+)?t?(\.so[^/]*)?( \(deleted\))?$")


class SpyFrame(msgspec.Struct):
    name: str
    filename: str
    line: int


class SpyThread(msgspec.Struct):
    frames: list[SpyFrame]
    owns_gil: bool = False
    thread_id: int | None = None  # the interpreter's: the address of the thread's descriptor
    os_thread_id: int | None = None
    thread_name: str | None = None

    def stack(self) -> Stack:
        return tuple(Frame(f.name, f.filename, f.line) for f in self.frames[:MAX_FRAMES])


def runs_python(mappings: Sequence[Mapping]) -> bool:
    return any(_INTERPRETER.search(m.path) or ".cpython-3" in m.path for m in mappings)


def python_threads(pid: int) -> list[SpyThread]:
    """Return the stack of each thread. Raises OSError with py-spy's reason."""
    arguments = ["dump", "--nonblocking", "--json", "--full-filenames", "--pid", str(pid)]
    for _ in range(ATTEMPTS):
        try:
            done = run_py_spy(arguments, SECONDS)
        except subprocess.TimeoutExpired:
            raise OSError(f"py-spy gave no answer in {SECONDS} s") from None
        if done.returncode == 0:
            return msgspec.json.decode(done.stdout, type=list[SpyThread])
    raise OSError(done.stderr.decode(errors="replace").strip().partition("\n")[0])
