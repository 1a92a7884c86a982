"""Running reads that may never return, as on a dead filesystem."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Item = TypeVar("Item", bound=Hashable)
Result = TypeVar("Result")

STUCK_AFTER_SECONDS = 0.05


def each_within(
    seconds: float, read: Callable[[Item], Result], items: Iterable[Item]
) -> dict[Item, Result | Exception]:
    """Each item's result, or why there is none. A read that blocks does not hold up the next."""
    items = list(items)
    pending = deque(items)
    results: dict[Item, Result | Exception] = {}

    def work() -> None:
        with contextlib.suppress(IndexError):
            while True:
                item = pending.popleft()
                try:
                    results[item] = read(item)
                except Exception as error:
                    results[item] = error

    end = time.monotonic() + seconds
    threads: list[threading.Thread] = []
    while pending:
        threads.append(threading.Thread(target=work, daemon=True))
        threads[-1].start()
        left = len(items) + 1
        while threads[-1].is_alive() and len(pending) < left:
            left = len(pending)
            threads[-1].join(max(0, min(STUCK_AFTER_SECONDS, end - time.monotonic())))
    end = max(end, time.monotonic() + 1)
    for thread in threads:
        thread.join(max(0, end - time.monotonic()))
    late = TimeoutError(f"no answer in {seconds:.0f} s")
    return {item: results.get(item, late) for item in items}


def within(seconds: float, read: Callable[[], Result]) -> Result | Exception:
    return each_within(seconds, lambda _: read(), [None])[None]
