"""Folding a node before it is sent, and gathering the nodes that have arrived."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from hangscope.model.capture import Node
from hangscope.model.folding.nodes import FoldedNode, decode_folded, fold_node
from hangscope.model.folding.outlines import FoldedNodes, plain_if_small
from hangscope.model.folding.packing import unpack


def folded_for_sending(node: Node) -> tuple[Node, bytes]:
    """Return a node with only its host, window and logs, and the rest of it as folded JSON."""
    folded = msgspec.json.encode(fold_node(replace(node, logs=[])))
    return Node(node.host, node.window, logs=node.logs), folded


def received_nodes(received: Sequence[tuple[Node, bytes]]) -> Sequence[Node]:
    """Return a capture's nodes. Each came whole, or with its folded JSON, which `pack` packed."""
    if not any(packed for _, packed in received):
        return [node for node, _ in received]
    return plain_if_small(FoldedNodes(_folded(node, packed) for node, packed in received))


def _folded(node: Node, packed: bytes) -> FoldedNode:
    folded = decode_folded(unpack(packed)) if packed else fold_node(node)
    folded.node.window = node.window  # the receiver sets it to 0 for a node that came too late
    return folded
