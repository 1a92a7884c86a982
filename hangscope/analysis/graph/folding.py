"""Finding the vertices that the graph can hold as one."""

from collections import defaultdict
from collections.abc import Collection, Sequence, Set
from itertools import repeat

from hangscope.analysis.graph.waits import Vertex, Wait


def interchangeable_vertices(waits: Sequence[Wait]) -> list[list[Vertex]]:
    """Sets of vertices that have one wait, and are awaited by just the same waits.

    Such vertices share their fate and their cycles, so folding them changes no result.
    """
    blocks = [wait.waiters for wait in waits if len(wait.waiters) > 1]
    block_of: dict[Vertex, int] = {}
    for index, block in enumerate(blocks):
        block_of.update(zip(block, repeat(index)))
    sizes = list(map(len, blocks))
    for wait in waits if blocks else ():
        awaited: dict[int, list[Vertex]] = defaultdict(list)
        for target in filter(block_of.__contains__, _distinct(wait.targets)):
            awaited[block_of[target]].append(target)
        for index, part in awaited.items():
            if len(part) < sizes[index]:
                sizes[index] -= len(part)
                block_of.update(zip(part, repeat(len(sizes))))
                sizes.append(len(part))
    split: list[list[Vertex]] = [[] for _ in sizes]
    for vertex, index in block_of.items():
        split[index].append(vertex)
    return [block for block in split if len(block) > 1]


def _distinct(targets: Collection[Vertex]) -> Collection[Vertex]:
    return targets if isinstance(targets, Set) else set(targets)
