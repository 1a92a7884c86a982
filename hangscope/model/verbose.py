"""The log that `--verbose` shows: what was tried, and why it was given up."""

import logging
from types import TracebackType

log = logging.getLogger("hangscope")


class Attempt:
    """Like contextlib.suppress, but the log says what failed and why.

    `what` completes the sentence "could not ...", as in `Attempt("read the mounts", OSError)`.
    """

    def __init__(self, what: str, *errors: type[BaseException]) -> None:
        self._what, self._errors = what, errors

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> bool:
        if kind is None or not issubclass(kind, self._errors):
            return False
        log.debug("could not %s: %s: %s", self._what, kind.__name__, error)
        return True
