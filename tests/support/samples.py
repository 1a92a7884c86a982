"""The sample bundle, and helpers for making and opening others."""

import zipfile

import msgspec
from msgspec.structs import replace

from hangscope import diagnose
from hangscope.bundle.write import write_bundle
from hangscope.model.capture import Capture
from hangscope.model.folding.nodes import fold_node
from hangscope.model.folding.outlines import FoldedNodes
from hangscope.reports.bundle_renderings import renderings
from support.tools import TESTS

REAL_BUNDLE = TESTS / "data/format-1.zip"  # not simulated: see scripts/make-sample-bundle


def with_text_everywhere(capture, text):
    """The text is appended to every name, path and log."""
    fixed = {"role", "kind", "lock", "members", "peer", "tag", "state"}

    def visit(value):
        if isinstance(value, dict):
            return {k: v if k in fixed else visit(v) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [visit(item) for item in value]
        is_call = isinstance(value, str) and "MPI_" in value
        return value + text if isinstance(value, str) and not is_call else value

    return msgspec.convert(visit(msgspec.to_builtins(capture)), Capture)


def folded(capture):
    """As it would be held if it were large."""
    return replace(capture, nodes=FoldedNodes(map(fold_node, capture.nodes)))


def bundle_of(capture, folder, name="job.zip"):
    return write_bundle(capture, renderings(capture, diagnose(capture)), folder / name)


def members_of(bundle):
    with zipfile.ZipFile(bundle) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def findings_of(diagnosis):
    return diagnosis.verdict, [(f.signature, f.confidence, f.culprits) for f in diagnosis.findings]
