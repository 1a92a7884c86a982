"""Core files of real hung jobs, from gcore and from the kernel."""

import shutil
from pathlib import Path

import pytest

from support.dead_jobs import analyzed, hung_job, job_ended_by_sigquit, line_of
from support.jobs import local_job
from support.mpis import MPICH4, OPENMPI4
from support.tools import (
    hangscope,
    marked_line,
    outcome,
    require_tools,
    require_x86,
    run,
    wait_until,
)

MISMATCH = ("stalled", "collective-mismatch", "2")


@pytest.fixture(autouse=True)
def _x86():
    require_x86()


def gcores(ranks, folder):
    require_tools("gcore")
    for rank in ranks:
        run(["gcore", "-o", folder / "core", rank.pid])
    return [folder / f"core.{rank.pid}" for rank in ranks]


@pytest.fixture(scope="module")
def cores(tmp_path_factory):
    """Of a program that has been moved away since."""
    folder = tmp_path_factory.mktemp("cores")
    program = Path(shutil.copy(OPENMPI4.command("parted.c", "-g", "-O0")[0], folder / "solver"))
    command = [OPENMPI4.mpiexec, "-n", 3, program]
    with local_job(command, OPENMPI4.environment, ready=3) as job:
        wait_until(lambda: job.attach(window="0.2")["verdict"] == "hung", job.output)
        ranks = sorted(job.family(), key=lambda rank: rank.environ()["OMPI_COMM_WORLD_RANK"])
        paths = gcores(ranks, folder)
    yield paths, program.rename(tmp_path_factory.mktemp("moved") / "renamed")
    shutil.rmtree(folder)


def missing(diagnosis):
    return " ".join(gap["what"] for gap in diagnosis["gaps"])


def test_cores_get_what_a_live_sample_gets(cores):
    paths, program = cores
    diagnosis = analyzed(*paths, program)
    assert outcome(diagnosis) == MISMATCH
    assert diagnosis["findings"][0]["confidence"] == "medium"
    assert line_of(diagnosis, 2) == marked_line("parted.c", "odd")
    call = diagnosis["ranks"][2]["call"]
    assert (call["name"], call["members"], call["size"]) == ("MPI_Allreduce", "0-2", 4)
    assert "is_dry" in [variable["name"] for variable in diagnosis["variables"]]
    assert "solver" not in missing(diagnosis)


def test_without_the_program(cores):
    diagnosis = analyzed(*cores[0])
    assert outcome(diagnosis) == MISMATCH
    assert "not found, and so not used: solver" in missing(diagnosis)


def test_another_build_of_the_program_is_not_believed(cores, tmp_path):
    shutil.copy(OPENMPI4.command("parted.c", "-g", "-O2")[0], tmp_path / "solver")
    diagnosis = analyzed(*cores[0], tmp_path / "solver")
    assert "of another build, and so not used: solver" in missing(diagnosis)
    assert not any((rank["location"] or {}).get("line") for rank in diagnosis["ranks"])


@pytest.mark.parametrize("kept", [70, 3000, 1 << 20])
def test_a_damaged_core_leaves_the_rest(cores, tmp_path, kept):
    (first, *rest), program = cores
    with first.open("rb") as whole:
        (tmp_path / "core").write_bytes(whole.read(kept))
    diagnosis = analyzed(tmp_path / "core", *rest, program)
    assert {1, 2} <= {rank["rank"] for rank in diagnosis["ranks"]}
    assert "cut short" in missing(diagnosis) or "not read as a core" in missing(diagnosis)


def test_the_result_can_be_saved_rendered_and_shared(cores, tmp_path):
    paths, program = cores
    bundle = analyzed(*paths, program, "-o", tmp_path / "dead.zip")["bundle"]
    assert outcome(analyzed(bundle)) == MISMATCH
    assert hangscope("report", bundle, "-o", tmp_path / "page.html").returncode == 0
    assert hangscope("share", bundle, "-o", tmp_path / "public.zip").returncode == 0
    assert outcome(analyzed(tmp_path / "public.zip")) == MISMATCH


def test_python_frames(tmp_path):
    with hung_job(OPENMPI4, "parted.py") as (_, ranks):
        paths = gcores(ranks, tmp_path)
    diagnosis = analyzed(tmp_path)
    for path in paths:
        path.unlink()
    assert outcome(diagnosis)[::2] == ("stalled", "2")
    assert line_of(diagnosis, 2) == marked_line("parted.py", "odd")
    assert "interpreter" not in missing(diagnosis)


def test_the_kernels_cores_after_a_signal(tmp_path):
    if Path("/proc/sys/kernel/core_pattern").read_text().strip() != "core":
        pytest.skip("needs the kernel to write cores into the working directory")
    with job_ended_by_sigquit(MPICH4, "parted.f90", "-g") as job:
        diagnosis = analyzed(*job.folder.glob("*/core*"))
    assert outcome(diagnosis) == MISMATCH
    assert line_of(diagnosis, 2) == marked_line("parted.f90", "odd")
