"""Reading a stranger's binary file in a process of its own, where it can cost only so much."""

import multiprocessing
import resource
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import TypeVar

import psutil

Result = TypeVar("Result")
EXTRA_MEMORY_BYTES = 4 << 30


def isolated(read: Callable[[], Result], seconds: float) -> Result:
    """Call `read` in a child process. Raise ValueError, with the reason, if it fails in any way."""
    ours, theirs = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_serve, args=(read, theirs))
    child.start()
    theirs.close()
    try:
        if not ours.poll(seconds):
            raise ValueError(f"reading it took over {seconds:.0f} s")
        outcome: Result | ValueError = ours.recv()
    except EOFError:
        raise ValueError("it is damaged, and its reader crashed") from None
    finally:
        child.kill()
        child.join()
    if isinstance(outcome, ValueError):
        raise outcome
    return outcome


def _serve(read: Callable[[], object], results: Connection) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_DATA)
    limit = psutil.Process().memory_info().vms + EXTRA_MEMORY_BYTES
    if most == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (limit, most))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        results.send(read())
    except Exception as error:
        results.send(ValueError(str(error) or type(error).__name__))
