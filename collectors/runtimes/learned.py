"""Something that is found out in an emulator once a node."""

import time
from collections.abc import Callable
from typing import Generic, TypeVar

from hangscope.model.verbose import Attempt, log

from ..target.emulator import EmulationError

ATTEMPTS = 3  # a copy of a running rank can be torn
Result = TypeVar("Result")


class Learned(Generic[Result]):
    def __init__(self, what: str, attempts: int = ATTEMPTS) -> None:
        self._what, self._attempts = what, attempts
        self.result: Result | None = None

    def get(self, learn: Callable[[], Result]) -> Result | None:
        """The first result that `learn` gave, or None once its attempts are used up."""
        while self.result is None and self._attempts:
            self._attempts -= 1
            start = time.monotonic()
            with Attempt(f"learn {self._what}", EmulationError):
                self.result = learn()
                log.debug("learned %s in %.2f s", self._what, time.monotonic() - start)
        return self.result
