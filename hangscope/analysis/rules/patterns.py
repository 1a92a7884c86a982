"""Searching with a signature's regular expressions, which may backtrack for ever."""

import time
from collections import defaultdict
from functools import lru_cache

import regex

MAX_SECONDS = 3  # for all the searches of one expression in one diagnosis
_seconds_spent: dict[str, float] = defaultdict(float)


class SlowPatternError(Exception):
    """An expression took too long. The error's argument is the expression."""


def reset_budgets() -> None:
    _seconds_spent.clear()


@lru_cache(maxsize=1 << 12)
def search(pattern: str, text: str, ignore_case: bool = False) -> "regex.Match[str] | None":
    """Search a text for an expression. Raises SlowPatternError if that takes too long."""
    start, left = time.process_time(), MAX_SECONDS - _seconds_spent[pattern]
    try:
        flags = regex.IGNORECASE if ignore_case else 0
        return regex.search(pattern, text, flags, timeout=max(left, 0.001))
    except TimeoutError:
        raise SlowPatternError(pattern) from None
    finally:
        # Only a search that is slow by itself counts: a large job has very many quick ones.
        if (seconds := time.process_time() - start) > 0.01:
            _seconds_spent[pattern] += seconds
