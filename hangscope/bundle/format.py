"""The layout of a bundle. docs/bundle-format.md describes it."""

from hangscope.model.capture import Record

PLAIN_FORMAT, FORMAT = 1, 2  # a capture that needs no folding is written in the plain one
MANIFEST = "manifest.json"
CAPTURE = "capture.json"  # without its nodes
NODES = "nodes.jsonl"  # one node a line
FOLDED_NODES = "folded-nodes.jsonl"  # in its place, from format 2 on


class Versioned(Record):
    """The part of a manifest that every format has."""

    format: int


class Manifest(Versioned):
    written_by: str = ""
    public: bool = False
    members: list[str] = []
    failures: list[str] = []  # the reports that could not be rendered
