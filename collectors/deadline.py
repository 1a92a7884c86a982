"""Running reads that may never return, as on a dead filesystem."""

import threading
import time
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Item = TypeVar("Item", bound=Hashable)
Result = TypeVar("Result")

STUCK_AFTER_SECONDS = 0.05


def each_within(
    seconds: float, read: Callable[[Item], Result], items: Iterable[Item]
) -> dict[Item, Result | Exception]:
    """Each item's result, or why there is none. A read that blocks does not hold up the next."""
    results: dict[Item, Result | Exception] = {}

    def attempt(item: Item) -> None:
        try:
            results[item] = read(item)
        except Exception as error:
            results[item] = error

    end = time.monotonic() + seconds
    threads = {item: threading.Thread(target=attempt, args=(item,), daemon=True) for item in items}
    for thread in threads.values():
        thread.start()
        thread.join(max(0, min(STUCK_AFTER_SECONDS, end - time.monotonic())))
    end = max(end, time.monotonic() + 1)
    for thread in threads.values():
        thread.join(max(0, end - time.monotonic()))
    late = TimeoutError(f"no answer in {seconds:.0f} s")
    return {item: results.get(item, late) for item in threads}


def within(seconds: float, read: Callable[[], Result]) -> Result | Exception:
    return each_within(seconds, lambda _: read(), [None])[None]
