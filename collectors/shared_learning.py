"""A node's side of learning each library once for the whole job. See `Learning` in the wire."""

import threading
import time
from collections.abc import Callable

from hangscope.model.verbose import log
from hangscope.model.wire import Learning, Lesson

MAX_WAIT_SECONDS = 2  # for all libraries; the node that learns may be the sick one
SHARE_OF_TIME = 1 / 8


class SharedLearning:
    def __init__(self, host: str, seconds: float, send: Callable[[Learning], None]) -> None:
        """`seconds` is the time for the node's first sample."""
        self._host, self._send = host, send
        self._patience = min(MAX_WAIT_SECONDS, seconds * SHARE_OF_TIME)
        self._lessons: dict[str, dict[str, bytes]] = {}  # by library
        self._heard = threading.Condition()
        self._owed: list[str] = []  # the libraries that this node may have been chosen for

    def hear(self, lesson: Lesson) -> None:
        """Under srun, every node hears what is said to any."""
        if lesson.learner in (None, self._host):
            with self._heard:
                self._lessons[lesson.library] = lesson.layouts
                self._heard.notify()

    def ask(self, library: str) -> dict[str, bytes]:
        """Return what another node has learned of a library, or nothing if this one has to."""
        start = time.monotonic()
        self._send(Learning(library))
        with self._heard:
            self._heard.wait_for(lambda: library in self._lessons, max(0, self._patience))
            layouts = self._lessons.get(library, {})
        waited = time.monotonic() - start
        self._patience -= waited
        log.debug("was given %d layouts by other nodes in %.2f s", len(layouts), waited)
        if not layouts:
            self._owed.append(library)
        return layouts

    def pass_on(self, layouts: dict[str, bytes]) -> None:
        """Call it after reading a rank, even if that failed, so that no other node waits on."""
        while self._owed:
            self._send(Learning(self._owed.pop(), layouts))
