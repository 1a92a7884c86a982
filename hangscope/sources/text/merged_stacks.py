"""What the formats share that merge the stacks of many ranks into one tree."""

import re
from collections.abc import Sequence

from hangscope.model.capture import MAX_RANKS
from hangscope.sources.text.evidence import MAX_RANKS_WITH_STACKS
from hangscope.sources.text.records import Origin, SavedFrame
from hangscope.sources.text.stream import Stream

_THREAD_START = re.compile(r"_*(GI_+)?(clone3?|start_thread|thread_start)$")


def ranks_in(folded: str) -> set[int]:
    """Return the ranks of a list such as 0-3,7, or none if they are more than can be kept."""
    spans = re.findall(r"(\d{1,7})(?:-(\d{1,7}))?", folded)
    runs = [range(int(first), min(int(last or first) + 1, MAX_RANKS)) for first, last in spans]
    return set().union(*runs) if sum(map(len, runs)) <= MAX_RANKS_WITH_STACKS else set()


def is_side_thread(outermost_first: Sequence[SavedFrame]) -> bool:
    """Whether a stack is not that of a main thread. With threads, a rank is on several branches."""
    return any(_THREAD_START.match(saved.frame.function or "") for saved in outermost_first[:3])


def add_merged_stack(
    stream: Stream, outermost_first: Sequence[SavedFrame], ranks: set[int], count: int
) -> None:
    """Record the stack of `count` processes. They are named only if `ranks` lists them all."""
    if count > 0:
        process = stream.new_process()
        label = f"{count} process{'es' * (count > 1)}"
        is_listed = len(ranks) == count
        process.origin = Origin(tuple(sorted(ranks))) if is_listed else Origin(label=label)
        process.stands_for = None if is_listed else count
        process.new_thread().frames = list(reversed(outermost_first))
        stream.evidence.add_process(process)
