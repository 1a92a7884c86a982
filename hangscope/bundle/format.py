"""The layout of a bundle. docs/bundle-format.md describes it."""

from hangscope.model.capture import Record

FORMAT = 1
MANIFEST = "manifest.json"
CAPTURE = "capture.json"  # without its nodes
NODES = "nodes.jsonl"  # one node a line


class Versioned(Record):
    """All that every format's manifest is sure to hold."""

    format: int


class Manifest(Versioned):
    written_by: str = ""
    public: bool = False
    members: list[str] = []
    failures: list[str] = []  # the reports that could not be rendered
