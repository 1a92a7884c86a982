"""Faults that are told from what the libraries hold, each on a real job and on its near miss."""

import ctypes.util
from dataclasses import dataclass

import pytest

from support.jobs import mpi_job
from support.mpis import INTEL_NEW, MPICH4, MPICH5, MPICH_ABI, OPENMPI4, OPENMPI5, Mpi, build
from support.tools import causes, finding, marked_line, outcome, require, require_x86, wait_until

PROGRAM, FLAGS = "mpi_faults.c", ("-g", "-O2", "-fopenmp")
THROUGH_MESSAGES = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "tcp,self",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_osc": "pt2pt",
}


@dataclass
class Fault:
    name: str
    signature: str
    culprits: str
    mpi: Mpi
    words: str = ""  # in its title or evidence
    verdict: str = "hung"

    def job(self, *arguments, environment=None):
        settings = THROUGH_MESSAGES if self.name == "target_spins" else environment
        return mpi_job(
            self.mpi, PROGRAM, self.name, *arguments, ranks=4, flags=FLAGS, environment=settings
        )


FAULTS = {
    fault.name: fault
    for fault in (
        Fault("wrong_tag", "tag-mismatch", "1-2", INTEL_NEW, "rank 1's message came with tag 4"),
        # Not on MPICH 5, whose MPI_Finalize aborts the job if it finds the stray message.
        Fault("wrong_destination", "wrong-peer", "1", OPENMPI5, "which went to rank 3"),
        Fault("wrong_source", "wrong-peer", "2", MPICH5, "the one that came is from rank 1"),
        Fault("wrong_communicator", "communicator-mismatch", "1-2", MPICH_ABI, "on twin"),
        Fault("greedy_wildcard", "wrong-peer", "0", OPENMPI4, "MPI_ANY_SOURCE may have taken"),
        Fault("silent_worker", "message-never-sent", "0-1", OPENMPI4),
        Fault("waits_for_itself", "wait-cycle", "3", OPENMPI4, "only it could"),
        Fault("never_started", "request-not-started", "1", MPICH4, "to rank 2 with tag 4"),
        Fault("never_started_and_freed", "request-not-started", "1", OPENMPI4, "never MPI_Start"),
        Fault("collective_never_started", "request-not-started", "2", MPICH5),
        Fault("iallreduce_skipped", "collective-skipped", "2", MPICH4, "MPI_Iallreduce"),
        Fault("blocking_and_nonblocking", "collective-mismatch", "1", OPENMPI5, "MPI_Ibarrier"),
        Fault("ibarrier_tested_in_vain", "collective-skipped", "2", OPENMPI4, verdict="stalled"),
        Fault("reduce_skipped", "collective-skipped", "2", OPENMPI4, "left out MPI_Reduce"),
        Fault("neighbour_skipped", "collective-skipped", "3", INTEL_NEW),
        Fault("gatherv_of_nothing", "count-mismatch", "2", OPENMPI4, "expects 16 bytes"),
        Fault("alltoallv_transposed", "count-mismatch", "0-3", MPICH4, "which expects 0 bytes"),
        Fault("groups_in_a_cycle", "collective-cycle", "0-2", OPENMPI4),
        Fault("post_to_wrong_rank", "rma-epoch-mismatch", "2", OPENMPI4, "posted to rank 3"),
        Fault("lock_held_in_a_subgroup", "rma-lock-held", "2", MPICH5, "still locked"),
        Fault("target_spins", "rma-no-progress", "1", OPENMPI4, verdict="stalled"),
        Fault("extra_openmp_barrier", "openmp-barrier", "1", OPENMPI4),
        Fault("openmp_lock_order", "mutex-deadlock", "1", OPENMPI4, "for a lock"),
        Fault("slow_openmp_worker", "straggler", "1", OPENMPI4, verdict="stalled"),
        Fault("across_groups", "communicator-mismatch", "3", MPICH5),
    )
}
# One for each signature, and for each kind of wait.
NEAR_MISSES = (
    "wrong_source",
    "never_started",
    "iallreduce_skipped",
    "alltoallv_transposed",
    "groups_in_a_cycle",
    "post_to_wrong_rank",
    "target_spins",
    "extra_openmp_barrier",
)


def diagnosis_once_stuck(job):
    """A rank says that it is ready a few calls before its fault."""
    require_x86()

    def stuck():
        diagnosis = job.attach(window="0.6")
        return diagnosis["verdict"] != "progressing" and diagnosis

    return wait_until(stuck, "the job to hang", seconds=30)


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_named(name):
    fault = FAULTS[name]
    with fault.job() as job:
        diagnosis = diagnosis_once_stuck(job)
    assert outcome(diagnosis) == (fault.verdict, fault.signature, fault.culprits)
    assert causes(diagnosis) == [fault.signature]
    found = finding(diagnosis, fault.signature)
    assert fault.words in "\n".join([found["title"], *found["evidence"]])
    ranks = diagnosis["ranks"]
    if name == "wrong_tag":
        message = {"peer": 1, "tag": 4, "size": 8, "communicator": "MPI_COMM_WORLD"}
        assert [arrived | message == arrived for arrived in ranks[2]["arrived"]] == [True]
        assert ranks[0]["arrived"] == []
    if name == "iallreduce_skipped":
        (request,) = ranks[3]["call"]["requests"]
        assert (request["name"], request["members"]) == ("MPI_Iallreduce", "0-3")
        assert (ranks[3]["call"]["sequence"], ranks[3]["call"]["awaits"]) == (1, "2")
    if name == "reduce_skipped":
        assert ranks[0]["call"]["awaits"] == "2"


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_its_near_miss_is_progressing(name):
    with FAULTS[name].job("fixed") as job:
        assert outcome(job.attach(window="0.5")) == ("progressing", None, None)


@pytest.mark.parametrize("name", ["never_started", "blocking_and_nonblocking"])
def test_starting_requests_is_no_work_of_a_ranks_own(name):
    with mpi_job(OPENMPI4, PROGRAM, name, "fixed", ranks=4, flags=FLAGS) as job:
        diagnosis = job.attach(window="1")
    assert "slow-rank" not in [found["signature"] for found in diagnosis["findings"]]
    assert min(rank["wait_share"] for rank in diagnosis["ranks"]) > 0.8


@pytest.mark.parametrize("name", ["extra_openmp_barrier", "openmp_lock_order"])
def test_threads_that_spin_in_llvms_runtime(name):
    library = ctypes.util.find_library("omp")
    require(library, "LLVM's OpenMP runtime")
    fault = FAULTS[name]
    with fault.job(environment={"LD_PRELOAD": library, "OMP_WAIT_POLICY": "active"}) as job:
        assert outcome(diagnosis_once_stuck(job)) == ("hung", fault.signature, "1")


def test_the_call_is_the_programs_and_not_a_profilers():
    profiler = build("profiler.c", "mpicc.openmpi", "-g", "-O2", "-shared", "-fPIC")
    command = ("leaves_early",)
    environment = {"LD_PRELOAD": str(profiler)}
    with mpi_job(OPENMPI4, PROGRAM, *command, ranks=4, flags=FLAGS, environment=environment) as job:
        diagnosis = diagnosis_once_stuck(job)
    assert outcome(diagnosis) == ("hung", "collective-skipped", "2")
    first, _, leaver, _ = diagnosis["ranks"]
    assert (leaver["call"]["name"], leaver["location"]["file"]) == ("MPI_Finalize", PROGRAM)
    assert (first["call"]["name"], first["call"]["members"]) == ("MPI_Allreduce", "0-3")
    assert first["location"]["line"] == marked_line(PROGRAM, "allreduce")
