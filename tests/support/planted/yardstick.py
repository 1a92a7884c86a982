"""The recorded captures of jobs with planted faults, and the scoring of a diagnosis of each."""

import json
import os
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from hangscope import load_bundle
from hangscope.model.ranksets import unfold

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

FOLDER = Path(__file__).parents[2] / "data/planted"
_WINDOW = {
    zstd.CompressionParameter.window_log: 27,
    zstd.CompressionParameter.compression_level: 17,
}


def read_records(path):
    """Return the records in a packed file, or in a folder of them."""
    if path.is_dir():
        records = (json.loads(file.read_text()) for file in path.glob("*.json"))
        return sorted(records, key=lambda record: record["seed"])
    return [json.loads(line) for line in zstd.decompress(path.read_bytes()).splitlines()]


def write_records(records, path):
    lines = "\n".join(json.dumps(record) for record in records)
    path.write_bytes(zstd.compress(lines.encode(), options=_WINDOW))


def capture_of(record):
    """Return a record's capture, as its collector wrote it."""
    with tempfile.NamedTemporaryFile(suffix=".zip") as file:
        with zipfile.ZipFile(file, "w") as bundle:
            for name, text in record["members"].items():
                bundle.writestr(name, text)
        file.flush()
        return load_bundle(file.name)


def with_source_read_again(capture, sources):
    """Return the capture with its excerpts as today's collector makes them.

    `sources` has the text of each file by its name, or one text for the job's only file.
    """
    from hangscope.collectors.source.excerpts import excerpt_of
    from hangscope.collectors.source.files import SourceFile

    def renewed(excerpt, node):
        name = os.path.basename(excerpt.file)
        text = sources.get(name) if isinstance(sources, dict) else sources
        if not text:
            return excerpt
        source = files.setdefault(excerpt.file, SourceFile(excerpt.file, text, 0))
        place = excerpt.file, excerpt.line
        scopes = (
            s for s in node.scopes if s.frame.module and (s.frame.file, s.frame.line) == place
        )
        return excerpt_of(source, excerpt.line, variables=next((s.names for s in scopes), ()))

    files = {}
    nodes = [replace(n, excerpts=[renewed(e, n) for e in n.excerpts]) for n in capture.nodes]
    return replace(capture, nodes=nodes)


@dataclass
class Score:
    """How a diagnosis compares with the fault that was planted."""

    record: dict
    verdict: str
    signature: str | None = None
    culprits: str = ""
    confidence: str = ""

    @property
    def is_healthy(self):
        return self.record["label"].endswith("slow")

    @property
    def has_right_cause(self):
        if self.is_healthy:
            return self.verdict != "hung" and self.signature in (None, "straggler")
        return self.signature in self.record["signatures"]

    @property
    def has_right_culprits(self):
        """All the faulty ranks are named, and beside them only those whose repair is as small."""
        faulty, named = set(self.record["culprits"]), unfold(self.culprits)
        if self.is_healthy and not named:
            return True
        # Where no worker says that it lost its task, the master is the right answer.
        if self.record["label"].startswith("farm") and "skipping" not in self.record["source"]:
            return named in (faulty, {0})
        return faulty <= named <= faulty | set(self.record["peers"])

    @property
    def is_right(self):
        return self.has_right_cause and self.has_right_culprits

    @property
    def is_confidently_wrong(self):
        return self.confidence == "high" and not self.is_right

    def __str__(self):
        record = self.record
        planted = f"{record['label']} by {record['culprits']} of {record['size']}"
        answer = f"{self.verdict} {self.signature} {self.culprits} {self.confidence}"
        return f"{record['seed']} {planted} ({record['setting']}): {answer}"


def score(record, diagnosis):
    cause = next((finding for finding in diagnosis.findings if not finding.note), None)
    if not cause:
        return Score(record, diagnosis.verdict)
    return Score(record, diagnosis.verdict, cause.signature, cause.culprits, cause.confidence)
