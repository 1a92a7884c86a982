"""What stays in memory of each node, and the way back to all the rest."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar, overload

import msgspec
from msgspec.structs import replace

from hangscope.model.capture import Capture, MpiState, Node, Process
from hangscope.model.folding.batches import Batch, in_order
from hangscope.model.folding.equivalence import EquivalentRanks, equivalents_in
from hangscope.model.folding.nodes import FoldedNode, decode_folded, fold_node
from hangscope.model.folding.packing import pack, unpack

T = TypeVar("T", bound=Hashable)
MAX_PLAIN_PROCESSES = 8192  # in a capture whose nodes are kept as they are


class Outline:
    """A node in which one model process stands for each set of equivalent ranks."""

    def __init__(
        self,
        node: Node,
        equivalents: list[EquivalentRanks],
        mpi_states: Sequence[Batch[MpiState]] = (),
        packed: bytes | None = None,
    ) -> None:
        self.node, self.equivalents = node, equivalents
        self._mpi_states, self._packed = mpi_states, packed
        self._mpi_fields: dict[str, list[Any]] = {}

    @classmethod
    def of_plain(cls, node: Node) -> "Outline":
        """Return the outline of a node that is not folded, in which each process is its own
        model."""
        return cls(
            node, [EquivalentRanks.of_one(process, at) for at, process in enumerate(node.processes)]
        )

    @property
    def process_count(self) -> int:
        return sum(len(equivalents.places) for equivalents in self.equivalents)

    @cached_property
    def processes(self) -> list[Process]:
        """Every process's own record.

        These take ten times the memory of the outline, and are kept."""
        return self.whole().processes

    def of_main_threads(self, *fields: str) -> list[dict[int, Any]]:
        """Return each field's value in the main threads, by the place of their process."""
        if self._packed is None:
            mains = {at: p.threads[0] for at, p in enumerate(self.node.processes) if p.threads}
            return [{at: getattr(main, field) for at, main in mains.items()} for field in fields]
        batches = [batch for batch in self.folded().processes if batch.first.threads]
        found: list[dict[int, Any]] = [{} for _ in fields]
        for field, by_place in zip(fields, found, strict=True):
            for batch in batches:
                values = batch.values_at(f"threads.0.{field}")
                by_place.update(zip(batch.places, values, strict=True))
        return found

    def of_mpi_states(self, field: str) -> list[Any]:
        """Return one field of each entry in the node's table of MPI states."""
        if field not in self._mpi_fields:
            plain = [getattr(state, field) for state in self.node.mpi_states]
            self._mpi_fields[field] = plain or in_order(self._mpi_states, field)
        return self._mpi_fields[field]

    def whole(self) -> Node:
        if self._packed is None:
            return self.node
        processes, mpi_states = in_order(self.folded().processes), in_order(self._mpi_states)
        return replace(self.node, processes=processes, mpi_states=mpi_states)

    def folded(self) -> FoldedNode:
        return decode_folded(self.line())

    def line(self) -> bytes:
        """Return the JSON of the folded node."""
        assert self._packed is not None
        return unpack(self._packed)


class FoldedNodes(Sequence[Node]):
    """The nodes of a large capture. Each is unfolded when it is asked for, and is only a copy."""

    def __init__(self, nodes: Iterable[FoldedNode] = ()) -> None:
        self.outlines: list[Outline] = []
        self._known: dict[Hashable, Any] = {}
        self._settings: dict[Hashable, dict[str, str]] = {}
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
        """Add a node, whose JSON is `line` if that is at hand.

        Its stacks, source and settings are shared with those of the other nodes."""
        node = folded.node
        equivalents = [
            each for batch in folded.processes for each in equivalents_in(batch, node.window)
        ]
        equivalents.sort(key=lambda each: each.places[0])
        outlined = replace(
            node,
            processes=[each.model for each in equivalents],
            stacks=self._shared(node.stacks),
            scopes=self._shared(node.scopes),
            excerpts=self._shared(node.excerpts),
            communicators=self._shared(node.communicators),
            environments=[
                self._settings.setdefault(tuple(e.items()), e) for e in node.environments
            ],
        )
        packed = pack(line or msgspec.json.encode(folded))
        mpi_states = list(map(self._kept, folded.mpi_states))
        self.outlines.append(Outline(outlined, equivalents, mpi_states, packed))

    def _kept(self, batch: Batch[MpiState]) -> Batch[MpiState]:
        """Return a copy of a batch that no longer keeps the node's whole JSON in memory."""
        called, never_called = self._shared([batch.first.called, batch.first.never_called])
        first = replace(batch.first, called=called, never_called=never_called)
        return Batch(first, batch.places, {path: raw.copy() for path, raw in batch.columns.items()})

    def _shared(self, table: list[T]) -> list[T]:
        return list(map(self._known.setdefault, table, table))


def folded_if_large(capture: Capture) -> Capture:
    nodes = capture.nodes
    if isinstance(nodes, FoldedNodes):
        return capture
    if sum(len(node.processes) for node in nodes) <= MAX_PLAIN_PROCESSES:
        return capture
    return replace(capture, nodes=FoldedNodes(map(fold_node, nodes)))


def plain_if_small(nodes: FoldedNodes) -> Sequence[Node]:
    if sum(outline.process_count for outline in nodes.outlines) > MAX_PLAIN_PROCESSES:
        return nodes
    # Through JSON, so that no two records share a list.
    return msgspec.json.decode(msgspec.json.encode(list(nodes)), type=list[Node])


def outlines_of(capture: Capture) -> list[Outline]:
    nodes = capture.nodes
    return nodes.outlines if isinstance(nodes, FoldedNodes) else list(map(Outline.of_plain, nodes))


def outlined_nodes(capture: Capture) -> Sequence[Node]:
    """Return the nodes with models in place of their processes, which is cheap at any size."""
    nodes = capture.nodes
    return [outline.node for outline in nodes.outlines] if isinstance(nodes, FoldedNodes) else nodes
