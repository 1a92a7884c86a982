"""Large captures, with what the ranks of a node have in common stored once.

Import from this package, and not from its modules. What it offers works alike for a folded and a
plain capture, so a caller never asks which it has. Only `bundle` and `sharing`, which write and
rewrite the stored form, know the modules.
"""

from hangscope.model.folding.effort import MANY_WAKEUPS, Cpu, cpu_level
from hangscope.model.folding.equivalence import EquivalentRanks
from hangscope.model.folding.outlines import Outline, folded_if_large, outlined_nodes, outlines_of
from hangscope.model.folding.packing import pack
from hangscope.model.folding.transfer import folded_for_sending, received_nodes

__all__ = [
    "MANY_WAKEUPS",
    "Cpu",
    "EquivalentRanks",
    "Outline",
    "cpu_level",
    "folded_for_sending",
    "folded_if_large",
    "outlined_nodes",
    "outlines_of",
    "pack",
    "received_nodes",
]
