"""Taking the program's source text and the values of its variables out of a capture."""

import re

from msgspec.structs import replace

from hangscope.model.capture import Block, Capture, Excerpt, Guard, Node, Process
from hangscope.model.folding.batches import Batch
from hangscope.model.folding.nodes import FoldedNode
from hangscope.model.folding.outlines import FoldedNodes, outlined_nodes

_VARIABLES = re.compile(r"threads\.\d+\.(earlier_)?variables(?!_)")


def has_source(capture: Capture) -> bool:
    return any(
        node.scopes or any(e.text for e in node.excerpts) for node in outlined_nodes(capture)
    )


def without_source(capture: Capture) -> Capture:
    """Return a copy that knows on which lines loops and branches lie, but not what they say."""
    if isinstance(capture.nodes, FoldedNodes):
        nodes = (_folded_node(outline.folded()) for outline in capture.nodes.outlines)
        return replace(capture, nodes=FoldedNodes(nodes))
    return replace(capture, nodes=[_node(node) for node in capture.nodes])


def _folded_node(folded: FoldedNode) -> FoldedNode:
    batches = [
        Batch(
            _process(batch.first),
            batch.places,
            {path: raw for path, raw in batch.columns.items() if not _VARIABLES.match(path)},
        )
        for batch in folded.processes
    ]
    return replace(folded, node=_node(folded.node), processes=batches)


def _node(node: Node) -> Node:
    excerpts = [_excerpt(excerpt) for excerpt in node.excerpts]
    return replace(node, scopes=[], excerpts=excerpts, processes=[*map(_process, node.processes)])


def _excerpt(excerpt: Excerpt) -> Excerpt:
    blocks = excerpt.enclosing and tuple(
        Block(block.kind, block.first, block.last, block.tests) for block in excerpt.enclosing
    )
    calls = tuple(
        replace(
            call, guards=tuple(Guard(g.line) for g in call.guards), peer=None, tag=None, group=None
        )
        for call in excerpt.calls
    )
    return replace(excerpt, text=(), enclosing=blocks, unset=(), calls=calls)


def _process(process: Process) -> Process:
    if not any(thread.variables or thread.earlier_variables for thread in process.threads):
        return process
    threads = [replace(thread, variables=(), earlier_variables=()) for thread in process.threads]
    return replace(process, threads=threads)
