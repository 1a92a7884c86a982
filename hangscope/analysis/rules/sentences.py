"""Filling in the placeholders of a signature's sentences."""

import re
from collections.abc import Collection, Mapping, Sequence

from hangscope.analysis.job.wording import name_ranks
from hangscope.analysis.rules.signatures import PLACEHOLDER

MAX_SIDES = 3  # of a tie, that are named one by one
_SEVERAL = re.compile(r"\b(ranks|processes)\b|, ")


def fill(template: str, values: Mapping[str, str]) -> str:
    """Return a sentence with its values, and with each verb in the number of its subject."""

    def replacement(placeholder: re.Match[str]) -> str:
        name, for_one, for_several = placeholder.groups()
        if name in ("is", "s"):
            for_one, for_several = ("is", "are") if name == "is" else ("s", "")
            name = "culprits"
        value = values.get(name, "")
        if for_one is None:
            return value
        return for_several if _SEVERAL.search(value) else for_one

    filled = PLACEHOLDER.sub(replacement, template)
    opening = PLACEHOLDER.match(template)
    # A value of one word is a name, such as that of a function or a host, and keeps its case.
    is_phrase = opening and " " in replacement(opening)
    return filled[:1].upper() + filled[1:] if is_phrase else filled


def name_sides(sides: Sequence[frozenset[int]]) -> str:
    """Return words such as `rank 0 or ranks 1-2`, for the sides of a tie."""
    if len(sides) > MAX_SIDES:
        return f"some of {name_ranks(frozenset().union(*sides))}"
    return " or ".join(map(name_ranks, sorted(sides, key=lambda side: (len(side), min(side)))))


def name_others(culprits: Collection[int], size: int) -> str:
    """Return `the other ranks`, or the name of the only one."""
    if size - len(culprits) == 1 and len(others := set(range(size)).difference(culprits)) == 1:
        return name_ranks(others)
    return "the other ranks"
