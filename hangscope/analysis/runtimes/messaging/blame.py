"""The fewest ranks whose behaviour explains some pairs that do not fit."""

from collections.abc import Collection


def common_to_all(pairs: Collection[Collection[int]]) -> frozenset[int]:
    """The ranks that are part of every pair: one where the pairs differ, or else both. Where no
    rank is, all that are part of any."""
    sets = [frozenset(pair) for pair in pairs]
    return frozenset.intersection(*sets) or frozenset.union(*sets)
