"""Simulated large jobs keep the right answer on one screen. benchmarks/scale.py times them."""

from pathlib import Path

import pytest

from hangscope import diagnose, load_bundle
from hangscope.attachment import save
from hangscope.model.ranksets import fold
from support.jobs import mpi_job
from support.mpis import OPENMPI4
from support.simulation import SHAPES, expected, multiplied
from support.tools import hangscope, require_x86

SIZE = 4096


@pytest.mark.parametrize("shape", SHAPES)
def test_one_screen_and_the_right_culprits(shape, tmp_path):
    require_x86()
    with mpi_job(OPENMPI4, "faults.c", SHAPES[shape]) as job:
        capture = multiplied(load_bundle(Path(job.attach()["bundle"])), shape, SIZE)
    diagnosis = diagnose(capture)
    signature, culprits = expected(shape, SIZE)
    first = diagnosis.findings[0]
    assert (diagnosis.verdict, first.signature, first.culprits) == (
        "hung",
        signature,
        fold(culprits),
    )
    report = hangscope("analyze", save(capture, diagnosis, tmp_path / "large.zip")).stdout
    assert len(report.splitlines()) <= 24, report
