"""A node with its processes in batches, as large jobs send it and store it."""

from collections import Counter
from collections.abc import Hashable
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from hangscope.model.capture import MpiState, Node, Process, Record
from hangscope.model.folding.batches import Batch, batches_of, fields_along, in_order

MIN_WITH_AS_MANY_FILES = 8  # processes, for a batch of their own


class FoldedNode(Record):
    node: Node  # without the next two
    processes: list[Batch[Process]] = []
    mpi_states: list[Batch[MpiState]] = []

    @property
    def batches(self) -> list[Batch[Any]]:
        return [*self.processes, *self.mpi_states]

    def unfolded(self) -> Node:
        processes, mpi_states = in_order(self.processes), in_order(self.mpi_states)
        return replace(self.node, processes=processes, mpi_states=mpi_states)


_DECODER = msgspec.json.Decoder(FoldedNode)


def fold_node(node: Node) -> FoldedNode:
    file_counts = Counter([len(process.files) for process in node.processes])
    common = {
        count for count, processes in file_counts.items() if processes >= MIN_WITH_AS_MANY_FILES
    }
    return FoldedNode(
        replace(node, processes=[], mpi_states=[]),
        batches_of(node.processes, partial(_shape_of_process, common)),
        batches_of(node.mpi_states, _shape_of_mpi_state),
    )


def decode_folded(line: bytes) -> FoldedNode:
    """Decode a folded node, and drop the columns of fields that a later release has added."""
    folded = _DECODER.decode(line)
    for batch in folded.batches:
        record_type: type = type(batch.first)
        batch.columns = {p: raw for p, raw in batch.columns.items() if fields_along(record_type, p)}
    return folded


def _shape_of_process(common_file_counts: set[int], process: Process) -> Hashable:
    """Return a key that processes must share, so that their columns hold only single values."""
    files = len(process.files) if len(process.files) in common_file_counts else None
    shape = process.role, len(process.threads), files
    if not process.threads:
        return shape
    main = process.threads[0]
    call = main.call and (main.call.name, len(main.call.operations or ()))
    return shape, call, len(main.variables), len(main.earlier_variables)


def _shape_of_mpi_state(state: MpiState) -> Hashable:
    return len(state.posted), len(state.called), len(state.never_called)
