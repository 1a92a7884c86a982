"""Taking the program's source text and the values of its variables out of a capture."""

from msgspec.structs import replace

from hangscope.model.capture import Block, Capture, Excerpt, Node, Process


def has_source(capture: Capture) -> bool:
    return any(node.scopes or any(e.text for e in node.excerpts) for node in capture.nodes)


def without_source(capture: Capture) -> Capture:
    """A copy that still knows on which lines loops and branches lie, but not what they say."""
    return replace(capture, nodes=[_node(node) for node in capture.nodes])


def _node(node: Node) -> Node:
    excerpts = [_excerpt(excerpt) for excerpt in node.excerpts]
    return replace(node, scopes=[], excerpts=excerpts, processes=[*map(_process, node.processes)])


def _excerpt(excerpt: Excerpt) -> Excerpt:
    blocks = excerpt.enclosing and tuple(
        Block(block.kind, block.first, block.last, block.tests) for block in excerpt.enclosing
    )
    return Excerpt(excerpt.file, excerpt.line, enclosing=blocks, is_newer=excerpt.is_newer)


def _process(process: Process) -> Process:
    if not any(thread.variables or thread.earlier_variables for thread in process.threads):
        return process
    threads = [replace(thread, variables=(), earlier_variables=()) for thread in process.threads]
    return replace(process, threads=threads)
