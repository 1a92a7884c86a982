"""Packaged applications, each with a mistake of its user, and healthy.

All but the test of PnetCDF need what `scripts/set-up --wide` installs.
"""

from pathlib import Path

import pytest

from support.jobs import local_job, mpi_job
from support.mpis import OPENMPI4, published
from support.tools import (
    HOME,
    PROGRAMS,
    finding,
    marked_line,
    outcome,
    require,
    require_tools,
    require_x86,
    wait_until,
)
from support.training import SETTINGS, free_port

DEBIAN_PYTHON = "/usr/bin/python3"
TRAINERS_PYTHON = HOME / "trainers/bin/python"
YIELDING = {"OMPI_MCA_mpi_yield_when_idle": "1"}
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def under_mpirun(*command, ready=0):
    require_x86()
    settings = OPENMPI4.require().environment | YIELDING | ONE_THREAD
    return local_job([OPENMPI4.mpiexec, "-n", 2, *command], settings, ready)


def script_job(package, argument):
    script = published(PROGRAMS / f"applications/{package}_job.py")
    if package in ("dolfinx", "gpaw"):
        require(Path("/usr/bin/gpaw").exists(), "the applications of scripts/set-up --wide")
        return under_mpirun(DEBIAN_PYTHON, script, argument, ready=2)
    require(TRAINERS_PYTHON.exists(), "Lightning and Transformers")
    launcher = [TRAINERS_PYTHON, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return local_job([*launcher, script, argument], SETTINGS, ready=2)


def once_hung(job):
    """Return the first diagnosis that says `hung`, since the ranks take a while to get there."""
    seen = []

    def diagnosis_if_hung():
        seen.append(job.attach())
        return seen[-1] if seen[-1]["verdict"] == "hung" else None

    return wait_until(diagnosis_if_hung, lambda: seen[-1]["findings"])


def test_uneven_collective_writes_in_pnetcdf():
    require(Path("/usr/include/pnetcdf.h").exists(), "libpnetcdf-dev")
    program, flags = "applications/pnetcdf_uneven_writes.c", ("-g", "-lpnetcdf")
    with mpi_job(OPENMPI4, program, ranks=4, flags=flags, environment=YIELDING) as job:
        diagnosis = job.attach()
    assert outcome(diagnosis)[:2] == ("hung", "collective-io")
    assert diagnosis["ranks"][3]["call"]["members"] == "0-3"
    assert "ncmpi_put_vara_double_all equally often in the loop" in diagnosis["summary"]
    assert "count of zero" in finding(diagnosis, "collective-io")["advice"][0]


@pytest.mark.parametrize(
    ("package", "mistake", "call"),
    [
        ("dolfinx", "norm", "dolfinx.Function.vector"),
        ("dolfinx", "space", "dolfinx.FunctionSpace"),
        ("gpaw", "energy", "ase.Atoms.get_potential_energy"),
        ("gpaw", "write", "gpaw.GPAW.write"),
        ("lightning", "log", "lightning.LightningModule.log"),
        ("lightning", "checkpoint", "lightning.Trainer.save_checkpoint"),
        ("transformers", "callback", "transformers.Trainer.evaluate"),
        ("transformers", "evaluate", "transformers.Trainer.evaluate"),
    ],
)
def test_a_collective_of_a_package_under_if_rank_0(package, mistake, call):
    with script_job(package, mistake) as job:
        diagnosis = once_hung(job)
    first, script = diagnosis["findings"][0], f"{package}_job.py"
    assert first["culprits"] == "0"
    assert (
        f"condition at {script}:{marked_line(f'applications/{script}', mistake)}" in first["cause"]
    )
    assert first["advice"][0].startswith(f"{call} is collective, so call it on every rank")
    assert not any("debug info" in gap["what"] for gap in diagnosis["gaps"])


@pytest.mark.parametrize("package", ["dolfinx", "gpaw", "lightning", "transformers"])
def test_a_healthy_run_of_a_package_is_progressing(package):
    with script_job(package, "healthy") as job:
        assert job.attach(window="3")["verdict"] == "progressing"


@pytest.mark.parametrize(
    ("command", "input_file", "first_step"),
    [
        (("pw.x", "-in"), "silicon.pwi", "iteration #"),
        (("lmp", "-in"), "melt.lammps", "Setting up Verlet run"),
        (("cp2k.popt", "-i"), "water.cp2k", "SCF WAVEFUNCTION OPTIMIZATION"),
    ],
    ids=["espresso", "lammps", "cp2k"],
)
def test_a_healthy_run_of_a_solver_is_progressing(command, input_file, first_step):
    require_tools(command[0])
    with under_mpirun(*command, published(PROGRAMS / "applications" / input_file)) as job:
        wait_until(lambda: first_step in job.output(), job.output)
        assert job.attach(window="2")["verdict"] == "progressing"
