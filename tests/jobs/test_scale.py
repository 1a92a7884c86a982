"""Simulated large jobs keep the right answer on one screen. benchmarks/scale.py times them."""

import json
from pathlib import Path
from unittest import mock

import pytest
from msgspec.structs import replace

from hangscope import attach, diagnose, load_bundle
from hangscope.analysis.diagnose import diagnose_capture
from hangscope.analysis.rules.signatures import load_signatures
from hangscope.attachment import save
from hangscope.bundle.write import write_bundle
from hangscope.model.ranksets import fold
from support.jobs import mpi_job
from support.large_jobs import SHAPES, expected, multiplied
from support.mpis import OPENMPI4
from support.samples import findings_of, members_of
from support.tools import hangscope, require_x86

SIZE = 12_288  # enough to be folded, and too many for networkx to search whole


@pytest.mark.parametrize("shape", SHAPES)
def test_one_screen_and_the_right_culprits(shape, tmp_path):
    require_x86()
    with mpi_job(OPENMPI4, "faults.c", SHAPES[shape]) as job:
        capture = multiplied(load_bundle(Path(job.attach()["bundle"])), shape, SIZE)
    capture = load_bundle(write_bundle(capture, {}, tmp_path / "plain.zip"))
    diagnosis = diagnose(capture)
    signature, culprits = expected(shape, SIZE)
    assert findings_of(diagnosis) == ("hung", [(signature, mock.ANY, fold(culprits))])
    assert [rank.rank for rank in diagnosis.ranks] == list(range(SIZE))

    bundle = save(capture, diagnosis, tmp_path / "large.zip")
    unfolded = [outline for outline in capture.nodes.outlines if "processes" in vars(outline)]
    assert len(unfolded) <= 1, "a step that visits every rank asks for its whole record"
    manifest = json.loads(members_of(bundle)["manifest.json"])
    assert (manifest["format"], manifest.get("failures")) == (2, None)
    report = hangscope("analyze", bundle).stdout
    assert len(report.splitlines()) <= 24, report


@pytest.mark.parametrize("is_large", [True, False])
def test_real_ranks_that_their_node_has_folded(is_large, tmp_path, monkeypatch):
    require_x86()
    monkeypatch.setattr("hangscope.sources.live.session.MAX_PLAIN_HOSTS", 0)
    if is_large:
        monkeypatch.setattr("hangscope.model.folding.outlines.MAX_PLAIN_PROCESSES", 0)
    yielding = {"OMPI_MCA_mpi_yield_when_idle": "1"}
    with mpi_job(OPENMPI4, "faults.c", "send_cycle", ranks=8, environment=yielding) as job:
        attachment = attach(pid=job.pid, window=0.5, output=tmp_path)
    capture, diagnosis = attachment.capture, attachment.diagnosis
    assert (diagnosis.findings[0].signature, diagnosis.findings[0].culprits) == (
        "send-cycle",
        "0-7",
    )
    assert "ready" in capture.logs[0].head and not capture.nodes[0].logs
    manifest = json.loads(members_of(attachment.bundle)["manifest.json"])
    assert manifest["format"] == (2 if is_large else 1)
    assert list(load_bundle(attachment.bundle).nodes) == list(capture.nodes)
    if is_large:
        assert len(capture.nodes.outlines[0].equivalents) < 9
        plain = replace(capture, nodes=list(capture.nodes))
        assert diagnose_capture(plain, load_signatures()) == replace(diagnosis, bundle=None)
