"""Core files, read in a process of their own by the collectors' readers."""

import importlib
import sys
from collections.abc import Sequence
from functools import partial

from hangscope.model.capture import Gap, Node
from hangscope.sources.isolation import isolated

START_SECONDS, SECONDS_EACH = 60, 10


def node_of_cores(paths: Sequence[str], programs: Sequence[str]) -> Node:
    """Where one core breaks the reader, the rest are read without it."""
    if sys.platform != "linux":
        return Node("", gaps=[Gap("", "core files were not read", "Analyze them on Linux.")])
    try:
        return _read(paths, programs)
    except ValueError as error:
        if len(paths) == 1:
            what = f"{paths[0]} was not read as a core file: {error}"
            return Node("", gaps=[Gap("", what, "Check that it was copied whole.")])
    alone = {path: node_of_cores([path], programs) for path in paths}
    readable = [path for path, node in alone.items() if node.processes]
    if len(readable) in (0, len(paths)):
        what = "the core files could not be read together"
        return Node("", gaps=[Gap("", what, "Give fewer of them, and -v to see why.")])
    node = node_of_cores(readable, programs)
    node.gaps += [gap for failed in alone.values() if not failed.processes for gap in failed.gaps]
    return node


def _read(paths: Sequence[str], programs: Sequence[str]) -> Node:
    return isolated(partial(_in_child, paths, programs), START_SECONDS + SECONDS_EACH * len(paths))


def _in_child(paths: Sequence[str], programs: Sequence[str]) -> Node:
    """Only this process loads the debugger and the emulator."""
    reader = importlib.import_module("hangscope.collectors.cores.reader")
    node: Node = reader.read_cores(paths, programs)
    return node
