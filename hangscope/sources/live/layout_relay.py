"""Has one node learn each library for the whole job, and passes the result on to the others."""

from collections import defaultdict
from queue import SimpleQueue

from hangscope.model.wire import Learning, Lesson, encode_lesson
from hangscope.sources.live.layout_cache import first_that_fit

# The input of one link, which may serve many nodes. None ends it.
Outbox = SimpleQueue[bytes | None]


class LayoutRelay:
    """The first node that asks about a library learns it. Its methods need a lock around them."""

    def __init__(self) -> None:
        self.layouts: dict[str, bytes] = {}  # that the nodes have learned
        self._waiting: dict[str, set[Outbox]] = {}  # by library, while it is being learned
        self._lessons: dict[str, bytes] = {}
        self._told: dict[str, set[Outbox]] = defaultdict(set)

    def add(self, layouts: dict[str, bytes]) -> None:
        self.layouts = first_that_fit(self.layouts | layouts)

    def hear(self, host: str, learning: Learning, outbox: Outbox) -> None:
        library = learning.library
        if learning.layouts is not None:
            self.add(learning.layouts)
            self._lessons[library] = encode_lesson(Lesson(library, layouts=self.layouts))
            for waiting in self._waiting.pop(library, ()):
                self._tell(library, waiting)
        elif library in self._lessons:
            self._tell(library, outbox)
        elif library in self._waiting:
            self._waiting[library].add(outbox)
        else:
            self._waiting[library] = set()
            outbox.put(encode_lesson(Lesson(library, learner=host)))

    def _tell(self, library: str, outbox: Outbox) -> None:
        if outbox not in self._told[library]:
            self._told[library].add(outbox)
            outbox.put(self._lessons[library])
