"""Each signature on a real job on this machine, and on its near miss."""

import pytest

from hangscope import load_bundle
from support.blanking import fields_of_calls, overclaims
from support.catalogue import DECEPTIVE, LOCAL_CASES
from support.jobs import mpi_job
from support.mpis import INTEL_NEW, OPENMPI4
from support.tools import (
    causes,
    finding,
    outcome,
    require_write_counters,
    require_x86,
)

each_case = pytest.mark.parametrize("case", LOCAL_CASES, ids=lambda case: case.id)


@each_case
def test_fires_first(case):
    require_x86()
    if case.name == "stuck_beside_workers":
        require_write_counters()
    with case.job() as job:
        diagnosis = job.attach()
    assert outcome(diagnosis) == (case.verdict, case.signature, case.culprits)
    assert causes(diagnosis) == [case.signature]
    assert case.evidence in "\n".join(finding(diagnosis, case.signature)["evidence"])
    capture = load_bundle(diagnosis["bundle"])
    assert list(overclaims(capture, fields_of_calls(capture))) == []


@each_case
def test_silent_on_its_near_miss(case):
    with case.job(fixed=True) as job:
        diagnosis = job.attach(window="0.5")
    assert outcome(diagnosis) == ("progressing", None, None)


@pytest.mark.parametrize("mpi", [OPENMPI4, INTEL_NEW], ids=lambda mpi: mpi.name)
@pytest.mark.parametrize(("program", "case", "ranks"), DECEPTIVE)
def test_healthy_job_is_progressing(mpi, program, case, ranks):
    with mpi_job(mpi, program, case, "fixed", ranks=ranks) as job:
        diagnosis = job.attach()
    assert outcome(diagnosis) == ("progressing", None, None)
