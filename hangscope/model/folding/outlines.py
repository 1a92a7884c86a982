"""What stays in memory of each node, and the way back to all the rest."""

import sys
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar, overload

import msgspec
from msgspec.structs import replace

from hangscope.model.capture import Capture, Node, Process, Variables
from hangscope.model.folding.batches import records_of
from hangscope.model.folding.nodes import FoldedNode, decode_folded, fold_node
from hangscope.model.folding.twins import Twins, twins_in

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

T = TypeVar("T", bound=Hashable)
MAX_PLAIN_PROCESSES = 8192  # in a capture whose nodes are kept as they are


class Outline:
    """`node` has all its tables, but of its processes only one model for each set of twins."""

    def __init__(self, node: Node, twins: list[Twins], packed: bytes | None = None) -> None:
        self.node, self.twins, self._packed = node, twins, packed

    @classmethod
    def of_plain(cls, node: Node) -> "Outline":
        """Each process is its own model."""
        return cls(node, [Twins.of_one(process, at) for at, process in enumerate(node.processes)])

    @property
    def is_folded(self) -> bool:
        return self._packed is not None

    @property
    def process_count(self) -> int:
        return sum(len(twins.places) for twins in self.twins)

    @cached_property
    def processes(self) -> list[Process]:
        """The true records. They take ten times the memory of the outline, and are kept."""
        return self.whole().processes

    def main_variables(self) -> dict[int, tuple[tuple[Variables, ...], tuple[Variables, ...]]]:
        """By place, the variables of each process's main thread, and its earlier ones."""
        found: dict[int, Any] = {}
        for batch in self.folded().processes:
            if batch.first.threads:
                paths = "threads.0.variables", "threads.0.earlier_variables"
                readings = zip(*map(batch.values_at, paths), strict=True)
                found.update(zip(batch.places, readings, strict=True))
        return found

    def whole(self) -> Node:
        if self._packed is None:
            return self.node
        return replace(self.node, processes=records_of(self.folded().processes))

    def folded(self) -> FoldedNode:
        return decode_folded(self.line())

    def line(self) -> bytes:
        """The JSON of the folded node."""
        assert self._packed is not None
        return zstd.decompress(self._packed)


class FoldedNodes(Sequence[Node]):
    """The nodes of a large capture. Each is unfolded when it is asked for, and is only a copy."""

    def __init__(self, nodes: Iterable[FoldedNode] = ()) -> None:
        self.outlines: list[Outline] = []
        self._known: dict[Hashable, Any] = {}
        for folded in nodes:
            self.add(folded)

    def __len__(self) -> int:
        return len(self.outlines)

    def __iter__(self) -> Iterator[Node]:
        return (outline.whole() for outline in self.outlines)

    @overload
    def __getitem__(self, at: int) -> Node: ...
    @overload
    def __getitem__(self, at: slice) -> list[Node]: ...
    def __getitem__(self, at: int | slice) -> Node | list[Node]:
        if isinstance(at, slice):
            return [outline.whole() for outline in self.outlines[at]]
        return self.outlines[at].whole()

    def add(self, folded: FoldedNode, line: bytes = b"") -> None:
        """`line` is its JSON, if that is at hand."""
        self.outlines.append(self.outline_of(folded, line))

    def outline_of(self, folded: FoldedNode, line: bytes = b"") -> Outline:
        """One that shares stacks, source and settings with the other nodes', but is not added."""
        node = folded.node
        twins = [each for batch in folded.processes for each in twins_in(batch, node.window)]
        twins.sort(key=lambda each: each.places[0])
        outlined = replace(
            node,
            processes=[each.model for each in twins],
            mpi_states=records_of(folded.mpi_states),
            stacks=self._shared(node.stacks),
            scopes=self._shared(node.scopes),
            excerpts=self._shared(node.excerpts),
            communicators=self._shared(node.communicators),
            environments=[self._known.setdefault(tuple(e.items()), e) for e in node.environments],
        )
        return Outline(outlined, twins, zstd.compress(line or msgspec.json.encode(folded), level=1))

    def _shared(self, table: list[T]) -> list[T]:
        return list(map(self._known.setdefault, table, table))


def folded_if_large(capture: Capture) -> Capture:
    nodes = capture.nodes
    if isinstance(nodes, FoldedNodes):
        return capture
    if sum(len(node.processes) for node in nodes) <= MAX_PLAIN_PROCESSES:
        return capture
    return replace(capture, nodes=FoldedNodes(map(fold_node, nodes)))


def outlines_of(capture: Capture) -> list[Outline]:
    nodes = capture.nodes
    return nodes.outlines if isinstance(nodes, FoldedNodes) else list(map(Outline.of_plain, nodes))


def outlined_nodes(capture: Capture) -> Sequence[Node]:
    """For questions that need no rank's own record. See Outline."""
    nodes = capture.nodes
    return [outline.node for outline in nodes.outlines] if isinstance(nodes, FoldedNodes) else nodes
