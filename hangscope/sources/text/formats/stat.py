"""The call tree that STAT, the Stack Trace Analysis Tool, writes as a Graphviz file."""

import re
from collections import defaultdict

from hangscope.sources.text.frames import native_frame
from hangscope.sources.text.merged_stacks import add_merged_stack, is_side_thread, ranks_in
from hangscope.sources.text.records import MAX_FRAMES, SavedFrame
from hangscope.sources.text.stream import Stream, TextFormat

MAX_NODES = 50_000
_STATEMENT = re.compile(r'"?(-?\d+)"?(?: *-> *"?(-?\d+)"?)?\s*\[(.*)\];?$')
_ATTRIBUTE = re.compile(r'(\w+) ?= ?"((?:[^"\\]|\\.)*)"')
# All the ranks, as in [0-3,7], or their count and one of them, as in 511:[0].
_RANKS = re.compile(r"(?:(\d{1,7}):)?\[([\d,.-]*)\]?")
_LABEL = re.compile(r"(.*?)(?:@([^@$]*):(\d+|\?)(?:\$.*)?|@\S*)?")


class Stat(TextFormat):
    markers = ("digraph ", 'label="')

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream)
        self._frames: dict[str, list[SavedFrame]] = {}
        self._edges: dict[str, list[tuple[str, re.Match[str]]]] = defaultdict(list)
        self._callees: set[str] = set()

    def feed(self, line: str) -> bool:
        if line.startswith("digraph "):
            self.finish()
            return True
        statement = _STATEMENT.match(line)
        if not statement or len(self._frames) + len(self._callees) > 2 * MAX_NODES:
            return False
        node, callee, attributes = (
            statement[1],
            statement[2],
            dict(_ATTRIBUTE.findall(statement[3])),
        )
        label = attributes.get("originallabel") or attributes.get("label", "")
        if not callee:
            self._frames[node] = [_frame(text) for text in label.split("\\n") if text != "/"]
        elif (ranks := _RANKS.match(label)) and callee not in self._callees:
            self._edges[node].append((callee, ranks))
            self._callees.add(callee)
        return True

    def finish(self) -> None:
        """Give each rank the path to the node from which no edge takes it further."""
        stacks = []
        roots = self._edges.keys() - self._callees
        paths: list[tuple[list[SavedFrame], tuple[str, re.Match[str]]]]
        paths = [([], edge) for root in sorted(roots) for edge in self._edges[root]]
        while paths:
            outer, (node, label) = paths.pop()
            frames = [*outer, *self._frames.get(node, ())][:MAX_FRAMES]
            if is_side_thread(frames):
                continue
            inner = self._edges.get(node, [])
            paths += ((frames, edge) for edge in inner)
            if len(inner) != 1 or inner[0][1][0] != label[0]:
                stacks.append((frames, label, [edge[1] for edge in inner]))
        for frames, label, inner_labels in stacks:
            ranks = ranks_in(label[2]).difference(*(ranks_in(found[2]) for found in inner_labels))
            count = _count(label) - sum(map(_count, inner_labels))
            add_merged_stack(self.stream, frames, ranks, count if label[1] else len(ranks))
        self._frames, self._edges, self._callees = {}, defaultdict(list), set()


def _count(label: re.Match[str]) -> int:
    return int(label[1]) if label[1] else len(ranks_in(label[2]))


def _frame(label: str) -> SavedFrame:
    parts = _LABEL.fullmatch(label.replace("\\<", "<").replace("\\>", ">"))
    function, file, line = parts.groups() if parts else (label, None, None)
    if "+0x" in function:
        return native_frame(None, function.partition("+0x")[0])
    return native_frame(function, None, None if file == "?" else file, line)
