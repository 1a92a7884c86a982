"""The founding reports about Intel MPI, on the releases that they name."""

import sysconfig

import pytest

from support.jobs import local_job, mpi_job
from support.mpis import INTEL_OLD, intel
from support.tools import (
    causes,
    diagnosis_of,
    hangscope,
    outcome,
    require_x86,
)

PYTHON = sysconfig.get_config_var("LDVERSION")
EMBED = ("-g", f"-I{sysconfig.get_path('include')}", f"-lpython{PYTHON}")


@pytest.fixture(autouse=True)
def _x86():
    require_x86()


def test_stdin_closed_from_the_log():
    with mpi_job(intel("2021.2.0"), "embedded_python.c", flags=EMBED, ready=0) as job:
        job.process.wait(60)
        diagnosis = diagnosis_of(hangscope("analyze", job.folder / "job.log", "--json"))
        assert "BAD TERMINATION" in job.output()
    assert outcome(diagnosis) == ("failed", "stdin-closed", "")


@pytest.mark.parametrize(("mpi", "affected"), [(intel("2021.2.0"), True), (INTEL_OLD, False)])
def test_stdin_closed_is_a_note_on_a_live_job(mpi, affected):
    with mpi_job(mpi, "faults.c", "directory_then_mismatch") as job:
        diagnosis = job.attach()
    assert causes(diagnosis) == ["tag-mismatch"]
    notes = [(f["signature"], f["culprits"]) for f in diagnosis["findings"]]
    assert (("stdin-closed", "1-2") in notes) == affected


def test_embedded_python_has_a_python_stack():
    with mpi_job(INTEL_OLD, "embedded_python.c", "nap", flags=EMBED) as job:
        diagnosis = job.attach()
    assert outcome(diagnosis) == ("stalled", "straggler", "0")
    assert diagnosis["ranks"][0]["location"]["function"] == "nap"


@pytest.mark.parametrize("algorithms", [(1, 3), (1, 1)])
def test_unlike_algorithms(algorithms):
    program = [*INTEL_OLD.command("faults.c"), "large_allreduce"]
    one, two = (["-env", "I_MPI_ADJUST_ALLREDUCE", choice, *program] for choice in algorithms)
    command = [INTEL_OLD.mpiexec, "-n", 1, *one, ":", "-n", 3, *two]
    with local_job(command, INTEL_OLD.environment, ready=4) as job:
        diagnosis = job.attach()
    differ = len(set(algorithms)) > 1
    assert outcome(diagnosis) == (
        ("stalled", "unlike-ranks", "0") if differ else ("progressing", None, None)
    )
