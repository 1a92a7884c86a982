"""What is learned of an MPI library once a node."""

import contextlib
from collections.abc import Callable
from typing import Generic, TypeVar

from .communicators import Communicators
from .emulator import EmulationError
from .libc import Libc
from .requests import Requests

ATTEMPTS = 3
Learned = TypeVar("Learned")


class Lesson(Generic[Learned]):
    """Learned from the first rank that allows it. A copy of a running rank can be torn."""

    def __init__(self, attempts: int = ATTEMPTS) -> None:
        self._learned: Learned | None = None
        self._attempts = attempts

    def get(self, learn: Callable[[], Learned]) -> Learned | None:
        while self._learned is None and self._attempts:
            self._attempts -= 1
            with contextlib.suppress(EmulationError):
                self._learned = learn()
        return self._learned


class Knowledge:
    def __init__(self) -> None:
        self.libc: Lesson[Libc] = Lesson()
        self.communicators: Lesson[Communicators] = Lesson()
        self.requests: Lesson[Requests] = Lesson()
        self.thread_level: Lesson[int] = Lesson()
        self.has_windows: Lesson[bool] = Lesson(attempts=1)
        self.world_size: Lesson[int] = Lesson(attempts=1)
        self.type_sizes: dict[int | None, int] = {}  # of the predefined ones
