"""Each signature on a real job on this machine, and on its near miss."""

import pytest

from hangscope import load_bundle
from support.blanking import fields_of_calls, overclaims
from support.catalogue import DECEPTIVE, LOCAL_CASES
from support.jobs import mpi_job
from support.mpis import INTEL_NEW, OPENMPI4, without_syscall
from support.tools import (
    HANGSCOPE,
    causes,
    diagnosis_of,
    finding,
    outcome,
    require_write_counters,
    require_x86,
    run,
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


@pytest.mark.parametrize(
    ("case", "verdicts"),
    [("recv_cycle", ["hung"]), ("halo_with_one_counter", ["progressing", "stalled"])],
)
def test_where_the_kernel_gives_no_write_counters(case, verdicts):
    require_x86()
    with mpi_job(OPENMPI4, "faults.c", case, *["fixed"] * ("hung" not in verdicts)) as job:
        attach = [HANGSCOPE, "attach", "--pid", job.pid, "--json", "--window=1"]
        diagnosis = diagnosis_of(
            run([*without_syscall("perf_event_open"), *attach], cwd=job.folder)
        )
    assert diagnosis["verdict"] in verdicts
