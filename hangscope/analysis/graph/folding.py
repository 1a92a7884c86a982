"""Finding the vertices that the graph can hold as one."""

from collections import defaultdict
from collections.abc import Sequence

from hangscope.analysis.graph.waits import Vertex, Wait


def interchangeable_vertices(waits: Sequence[Wait]) -> list[set[Vertex]]:
    """Sets of vertices that have one wait, and are awaited by just the same waits.

    Such vertices share their fate and their cycles, so folding them changes no result.
    """
    blocks = [set(wait.waiters) for wait in waits if len(wait.waiters) > 1]
    block_of: dict[Vertex, int] = {}
    for index, block in enumerate(blocks):
        block_of |= dict.fromkeys(block, index)
    for wait in waits if blocks else ():
        awaited: dict[int, set[Vertex]] = defaultdict(set)
        for target in filter(block_of.__contains__, wait.targets):
            awaited[block_of[target]].add(target)
        for index, part in awaited.items():
            if len(part) < len(blocks[index]):
                blocks[index] -= part
                block_of.update(dict.fromkeys(part, len(blocks)))
                blocks.append(part)
    return [block for block in blocks if len(block) > 1]
