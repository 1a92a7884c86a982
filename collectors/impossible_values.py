"""Keeping one impossible value from costing a node its whole report.

Memory that changes while it is read can give a rank of -1, which the login side would refuse.
"""

import re
from typing import Any

import msgspec

from hangscope.model.capture import Node
from hangscope.model.verbose import log

MAX_REPAIRS = 1000


def without_impossible_values(node: Node) -> Node:
    """Returns a node in which the smallest optional part around each such value is unknown.

    Raises ValidationError for one that lies in no optional part.
    """
    text = msgspec.json.encode(node)
    for _ in range(MAX_REPAIRS):
        try:
            return msgspec.json.decode(text, type=Node)
        except msgspec.ValidationError as error:
            log.debug("left out an impossible value: %s", error)
            tree = msgspec.json.decode(text)
            if not _clear(tree, _path_in(error)):
                raise
            text = msgspec.json.encode(tree)
    return msgspec.json.decode(text, type=Node)


def _path_in(error: msgspec.ValidationError) -> list[str | int]:
    """The message ends in a path such as `$.processes[2].rank`."""
    steps = re.findall(r"\w+", str(error).partition(" - at `$")[2])
    return [int(step) if step.isdigit() else step for step in steps]


def _clear(tree: Any, path: list[str | int]) -> bool:
    """Sets the innermost part on the path to None that is not None yet."""
    if not path or tree[path[0]] is None:
        return False
    if not _clear(tree[path[0]], path[1:]):
        tree[path[0]] = None
    return True
