"""Bounds the time that a node spends on more than each rank's own call."""

import contextlib
import time
from collections import Counter
from collections.abc import Hashable, Iterator

from hangscope.model.verbose import log

SECONDS = 2.0
ALWAYS_READ = 4  # ranks in each call, since the odd ones out matter most


class Budget:
    def __init__(self) -> None:
        self._spent = 0.0
        self._seen: Counter[Hashable] = Counter()

    def allows(self, call: Hashable) -> bool:
        self._seen[call] += 1
        is_allowed = self._spent < SECONDS or self._seen[call] <= ALWAYS_READ
        if not is_allowed:
            log.debug("reading only its call: the node's %.0f s for the rest are spent", SECONDS)
        return is_allowed

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        start = time.process_time()
        yield
        self._spent += time.process_time() - start
