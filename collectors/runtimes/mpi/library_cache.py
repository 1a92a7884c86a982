"""What is learned of an MPI library once a node."""

import contextlib
from collections.abc import Callable
from typing import Generic, TypeVar

from ...target.emulator import EmulationError
from ..libc import Libc
from .communicators import Communicators
from .requests import Requests

ATTEMPTS = 3
Result = TypeVar("Result")


class Learned(Generic[Result]):
    """Result from the first rank that allows it. A copy of a running rank can be torn."""

    def __init__(self, attempts: int = ATTEMPTS) -> None:
        self._learned: Result | None = None
        self._attempts = attempts

    def get(self, learn: Callable[[], Result]) -> Result | None:
        while self._learned is None and self._attempts:
            self._attempts -= 1
            with contextlib.suppress(EmulationError):
                self._learned = learn()
        return self._learned


class LibraryCache:
    def __init__(self) -> None:
        self.libc: Learned[Libc] = Learned()
        self.communicators: Learned[Communicators] = Learned()
        self.requests: Learned[Requests] = Learned()
        self.thread_level: Learned[int] = Learned()
        self.has_windows: Learned[bool] = Learned(attempts=1)
        self.world_size: Learned[int] = Learned(attempts=1)
        self.type_sizes: dict[int | None, int] = {}  # of the predefined ones
