"""Durations as users type them."""

import re

from hangscope.errors import HangscopeError

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_duration(text: str) -> float:
    """Return the seconds in a duration such as 90, 90s, 5m, 2h, 1:30 or 1:30:00."""
    word = text.strip().lower()
    if match := re.fullmatch(r"([0-9]{1,7}(?:\.[0-9]*)?|\.[0-9]+) ?([smhd]?)", word):
        return float(match[1]) * _UNITS[match[2]]
    if re.fullmatch(r"[0-9]{1,5}(:[0-5]?[0-9]){1,2}", word):
        parts = reversed(word.split(":"))
        return float(sum(int(part) * 60**place for place, part in enumerate(parts)))
    raise HangscopeError(f"{text!r} is not a duration.", "Write it as 90, 90s, 5m, 2h or 1:30:00.")
