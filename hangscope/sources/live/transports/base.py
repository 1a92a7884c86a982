"""What the transports have in common."""

import contextlib
import io
import os
import pwd
import re
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Protocol, runtime_checkable

from hangscope.model.wire import OWN_PROCESS

MAX_LINE = 64 << 10
MAX_ERROR_BYTES = 2000
EXIT_SECONDS = 2
IMAGE_PATH = "HANGSCOPE_IMAGE_PATH"  # in a container, where the standard tools are
_SSH_TIMED_OUT = re.compile(r"(ssh: connect to host|Connection to) .* timed out")
_SSH_NO_ROUTE = re.compile(r"ssh: connect to host .*: (No route to host)")

Identity = tuple[int, list[int]]  # a uid and its groups, the primary one first


class UnreachableError(Exception):
    def __init__(self, reason: str, silent: bool = False) -> None:
        super().__init__(reason)
        self.silent = silent  # the node did not answer at all, so another client will not help


class Link(Protocol):
    """A command that runs on one or more nodes."""

    def send(self, data: bytes) -> None: ...

    def lines(self) -> Iterator[bytes]: ...

    def last_error(self) -> str: ...

    def close(self) -> None: ...


class Transport(Protocol):
    """A way to start a command on nodes."""

    name: str  # under which its failures are reported
    reaches_many: bool  # whether one link can serve many nodes

    def open(self, hosts: Sequence[str], command: Sequence[str], seconds: float) -> Link:
        """Start `command` on `hosts` within `seconds`, or raise UnreachableError."""


@runtime_checkable
class Broadcaster(Protocol):
    """A transport whose nodes can pass a file on to each other."""

    def broadcast(
        self, file: IO[bytes], step: str, destination: str, is_wanted: Callable[[], bool]
    ) -> None:
        """Copy a file over one that exists on each node of our step, or raise OSError.

        It asks `is_wanted` several times a second, and gives up once that is false."""


Routes = dict[str, list[Transport]]  # for each host, the transports to try, in order


def login_of(uid: int) -> tuple[dict[str, str], Identity]:
    """Return the environment and the identity with which root starts a program as a user."""
    owner = pwd.getpwuid(uid)
    environment = {"PATH": os.defpath, "HOME": owner.pw_dir, "USER": owner.pw_name}
    return environment, (uid, [owner.pw_gid, *os.getgrouplist(owner.pw_name, owner.pw_gid)])


class ProcessLink:
    """A link through a local process: the command itself, ssh or srun."""

    def __init__(
        self,
        command: Sequence[str],
        environment: dict[str, str] | None = None,
        identity: Identity | None = None,
        folder: str | None = "/",
    ) -> None:
        uid, groups = identity or (None, None)
        try:
            self._process = subprocess.Popen(
                command,
                bufsize=0,  # or a write that blocks would keep the input from being closed
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**(environment or os.environ), OWN_PROCESS: "1"},
                cwd=folder,
                user=uid,
                group=groups[0] if groups else None,
                extra_groups=groups,
                start_new_session=True,  # no terminal to prompt on, and Ctrl-C is ours to handle
            )
        except OSError as error:
            raise UnreachableError(f"{command[0]}: {error.strerror}") from None
        self._errors = b""
        self._drain = threading.Thread(target=self._keep_errors, daemon=True)
        self._drain.start()

    def send(self, data: bytes) -> None:
        with contextlib.suppress(OSError, ValueError):
            left = memoryview(data)
            while left:
                left = left[_pipe(self._process.stdin).write(left) :]

    def lines(self) -> Iterator[bytes]:
        with _buffered(self._process.stdout) as stdout:
            yield from iter(lambda: stdout.readline(MAX_LINE), b"")

    def last_error(self) -> str:
        self._drain.join(0.5)
        return last_line(self._errors)

    def close(self) -> None:
        """Close the command's input, which ends a collector, and signal the command if it stays."""
        with contextlib.suppress(OSError):
            _pipe(self._process.stdin).close()
        # SIGTERM first, because only then does srun cancel its step.
        for ending in (signal.SIGTERM, signal.SIGKILL):
            try:
                self._process.wait(EXIT_SECONDS / 4)
                return
            except subprocess.TimeoutExpired:
                with contextlib.suppress(OSError):
                    os.killpg(self._process.pid, ending)

    def _keep_errors(self) -> None:
        with _buffered(self._process.stderr) as stderr:
            while data := stderr.readline(MAX_LINE):
                self._errors = (self._errors + data)[-MAX_ERROR_BYTES:]


def failure_of(link: Link, seconds: float) -> UnreachableError:
    """Return why a link has ended, given that its login was allowed `seconds`."""
    error = link.last_error()
    if _SSH_TIMED_OUT.fullmatch(error):
        return UnreachableError(f"no answer in {seconds:.0f} s", silent=True)
    if no_route := _SSH_NO_ROUTE.fullmatch(error):
        return UnreachableError(no_route[1], silent=True)
    return UnreachableError(error or "the connection ended")


def last_line(errors: bytes) -> str:
    return errors.decode(errors="replace").strip().rpartition("\n")[2].strip().rstrip(".")[:300]


def _buffered(stream: IO[bytes] | None) -> IO[bytes]:
    assert isinstance(stream, io.FileIO)
    return io.BufferedReader(stream)


def _pipe(stream: IO[bytes] | None) -> IO[bytes]:
    assert stream is not None
    return stream
