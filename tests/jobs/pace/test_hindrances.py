"""Causes of slowness outside the code."""

import contextlib
import os
from pathlib import Path

import psutil
import pytest

from support.jobs import mpi_job
from support.mpis import OPENMPI4
from support.paced_jobs import PacedJob, busy_processes, pace_notes
from support.safety import ranks_of
from support.tools import finding, require, require_root

CPUS = sorted(os.sched_getaffinity(0))


def bind(job, *cpus):
    for rank, process in ranks_of(job).items():
        for thread in process.threads():
            os.sched_setaffinity(thread.id, {cpus[rank]})


def test_more_threads_than_cpus():
    flags, environment = ("-g", "-fopenmp"), {"OMP_NUM_THREADS": "4"}
    with mpi_job(OPENMPI4, "teams.c", ranks=2, flags=flags, environment=environment) as job:
        bind(job, CPUS[0], CPUS[-1])
        note = finding(job.attach(window="2"), "oversubscribed")
    assert "busy threads on 1 CPU" in note["title"] and "OMP_NUM_THREADS" in note["advice"][-1]


def test_a_main_thread_that_spins_in_mpi_hides_no_busy_threads():
    require(len(CPUS) > 1, "two CPUs")
    options = {"flags": ("-g", "-fopenmp"), "environment": {"OMP_NUM_THREADS": "4"}}
    with mpi_job(OPENMPI4, "teams.c", "uneven", ranks=2, **options) as job:
        bind(job, CPUS[0], CPUS[-1])
        note = finding(job.attach(window="2"), "oversubscribed")
    assert note["culprits"] == "0-1"


def test_ranks_that_are_bound_to_one_cpu():
    require(len(CPUS) > 1, "two CPUs")
    with PacedJob("compute", ranks=2).start() as job:
        bind(job, CPUS[0], CPUS[0])
        note = finding(job.attach(), "oversubscribed")
    assert note["title"].startswith(f"Ranks 0-1 are bound to the same 1 CPU ({CPUS[0]})")


def test_other_processes_on_a_ranks_cpu():
    require(len(CPUS) > 1, "two CPUs")
    on_last_cpu = busy_processes(2, "taskset", "-c", CPUS[-1])
    with PacedJob("compute", ranks=2).start() as job, on_last_cpu as busy:
        bind(job, CPUS[0], CPUS[-1])
        note = finding(job.attach(window="2"), "oversubscribed")
    assert note["culprits"] == "1"
    assert all(f"sh (pid {process.pid})" in note["evidence"][0] for process in busy)


@contextlib.contextmanager
def cpu_limit(job, microseconds):
    """Moves the ranks into a new cgroup, which gets that much of each 100 ms."""
    require_root()
    version_1 = Path("/sys/fs/cgroup/cpu")
    parent = version_1 if version_1.exists() else version_1.parent
    folder = parent / f"hangscope-test-{os.getpid()}"
    try:
        folder.mkdir()
    except OSError:
        pytest.skip("needs to make a cgroup")
    ranks = ranks_of(job).values()
    try:
        limit = folder / ("cpu.cfs_quota_us" if parent == version_1 else "cpu.max")
        if not limit.exists():
            pytest.skip("needs the cgroups' controller of the CPU")
        limit.write_text(str(microseconds))
        for process in ranks:
            (folder / "cgroup.procs").write_text(str(process.pid))
        yield
    finally:
        for pid in (folder / "cgroup.procs").read_text().split():
            (parent / "cgroup.procs").write_text(pid)
        folder.rmdir()


def test_a_cgroup_that_throttles():
    with PacedJob("compute", milliseconds=2, ranks=2).start() as job, cpu_limit(job, 20_000):
        diagnosis = job.attach(window="2")
    assert diagnosis["summary"] == "A cgroup limits ranks 0-1 to 0.2 CPUs"
    assert pace_notes(diagnosis) == ["cpu-throttled"]


def test_a_rank_that_waits_for_its_pages():
    with PacedJob("page", slow_rank=0, factor=8, ranks=1).start() as job:
        if psutil.Process(job.pid).children()[0].io_counters().write_bytes == 0:
            pytest.skip("needs a temporary folder on a disk")
        note = finding(job.attach(window="3"), "swapping")
    assert note["culprits"] == "0" and "for memory to be read from disk" in note["title"]
