"""What lies beyond the ranks' own calls: connections, mounts, windows and debug logs."""

import os

import pytest

from hangscope import load_bundle
from support.jobs import mpi_job
from support.mpis import INTEL_OLD, MPICH4, MPICH5, OPENMPI4
from support.tools import outcome, require_x86


def test_a_chain_reads_through_a_tcp_connection():
    with mpi_job(OPENMPI4, "faults.c", "silent_connection") as job:
        diagnosis = job.attach()
    assert diagnosis["verdict"] == "hung"
    assert [rank["waits_for"] for rank in diagnosis["ranks"]] == ["2", "0", "0"]


def test_the_holder_of_a_window_in_the_mpich_family():
    """The others spin in a barrier that has no symbols, and each must be caught waiting there."""
    require_x86()
    with mpi_job(MPICH5, "faults.c", "rma_lock_held", ranks=6) as job:
        assert outcome(job.attach()) == ("hung", "rma-lock-held", "1")


@pytest.mark.parametrize(
    ("mpi", "settings", "prefix"),
    [
        (INTEL_OLD, {"I_MPI_DEBUG": "10", "I_MPI_DEBUG_OUTPUT": "impi.log"}, "impi"),
        (MPICH4, {"UCX_LOG_LEVEL": "debug", "UCX_LOG_FILE": "ucx-%p.log"}, "ucx-"),
        (OPENMPI4, {"OMPI_MCA_mca_base_verbose": "file:debug,level:50"}, "output-"),
    ],
    ids=["intel", "ucx", "openmpi"],
)
def test_a_debug_log_in_a_file_of_its_own(mpi, settings, prefix):
    with mpi_job(mpi, "faults.c", "recv_cycle", environment=settings) as job:
        logs = load_bundle(job.attach(window="0")["bundle"]).logs
    assert any(os.path.basename(log.path).startswith(prefix) and log.head for log in logs)
