"""Where the kernel refuses perf events, running threads are read from their stacks alone."""

import pytest

from support.endless_jobs import EndlessJob
from support.jobs import local_job, mpi_job
from support.mpis import INTEL_NEW, MPICH4, MPICH5, OPENMPI4, OPENMPI5, build
from support.safety import prefix_for
from support.tools import outcome, require_x86

LIBRARIES = (OPENMPI4, MPICH4, OPENMPI5, MPICH5, INTEL_NEW)


def attach(job):
    return job.attach(prefix=prefix_for(perf_events=False))


def calls_of(diagnosis):
    return [(rank["call"], rank["location"]) for rank in diagnosis["ranks"]]


@pytest.mark.parametrize("case", ["recv_cycle", "root_mismatch"])
@pytest.mark.parametrize("mpi", LIBRARIES, ids=lambda mpi: mpi.name)
def test_a_deadlock_gets_the_same_answer(mpi, case):
    require_x86()
    with mpi_job(mpi, "faults.c", case, flags=("-g", "-O2")) as job:
        sampled, searched = job.attach(), attach(job)
    assert outcome(searched) == outcome(sampled)
    assert searched["verdict"] == "hung"
    assert calls_of(searched) == calls_of(sampled)


def test_a_healthy_exchange_is_not_hung():
    with mpi_job(OPENMPI4, "faults.c", "halo_with_one_counter", "fixed") as job:
        assert attach(job)["verdict"] in ("progressing", "stalled")


@pytest.mark.parametrize("way", ["spin", "count_attempts"])
def test_a_spin_beside_a_busy_thread_is_not_progressing(way):
    with EndlessJob("endless.c", way, "computing", "-O2").start() as job:
        assert attach(job)["verdict"] in ("stalled", "unknown")


def test_work_on_the_stack_is_progress(tmp_path):
    source = tmp_path / "sum.c"
    source.write_text(
        "#include <stdio.h>\n"
        "void add(void) { double sum = 0; for (long i = 1;; i++) sum += 1.0 / i; }\n"
        'int main(void) { puts("ready"); fflush(stdout); add(); }\n'
    )
    with local_job([build(source, "gcc", "-O0")], ready=1) as job:
        assert attach(job)["verdict"] == "progressing"
