"""Simulated large jobs keep the right answer on one screen. benchmarks/scale.py times them."""

import json
from pathlib import Path
from unittest import mock

import pytest

from hangscope import diagnose, load_bundle
from hangscope.attachment import save
from hangscope.bundle.write import write_bundle
from hangscope.model.ranksets import fold
from support.jobs import mpi_job
from support.large_jobs import SHAPES, expected, multiplied
from support.mpis import OPENMPI4
from support.samples import bundle_of, findings_of, folded, members_of
from support.tools import diagnosis_of, hangscope, outcome, require_x86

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


def test_the_ranks_of_a_real_node_fold(tmp_path):
    require_x86()
    yielding = {"OMPI_MCA_mpi_yield_when_idle": "1"}
    with mpi_job(OPENMPI4, "faults.c", "send_cycle", ranks=16, environment=yielding) as job:
        plain = job.attach(window="0.5")
    capture = folded(load_bundle(plain["bundle"]))
    (outline,) = capture.nodes.outlines
    assert len(outline.twins) <= outline.process_count / 2
    again = diagnosis_of(hangscope("analyze", bundle_of(capture, tmp_path), "--json"))
    assert outcome(again)[1] == "send-cycle"
    assert again | {"bundle": None} == plain | {"bundle": None}
