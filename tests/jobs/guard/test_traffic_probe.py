"""Light probes of real jobs."""

from pathlib import Path

import pytest

from hangscope.guard.traffic_probe import Traffic, probe
from hangscope.sources.live.targets import target_of_pid
from hangscope.sources.live.transports.registry import TransportChoice
from support.jobs import mpi_job
from support.mpis import OPENMPI4
from support.tools import wait_until

FABRICS = pytest.mark.parametrize("fabric", ["self,vader", "self,tcp"])


def job_on(fabric, *case):
    settings = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": fabric, "OMPI_MCA_btl_tcp_if_include": "lo"}
    return mpi_job(OPENMPI4, "guard_cases.c", *case, ranks=2, environment=settings)


def traffic_of(job):
    first, second = (probe(target_of_pid(job.pid), TransportChoice.AUTO, 30) for _ in range(2))
    assert len(second.by_rank) == 2
    return second.traffic_since(first)


@FABRICS
def test_messages_are_progress(fabric):
    with job_on(fabric, "communicate", 600) as job:
        assert traffic_of(job) == Traffic.ALL


@FABRICS
def test_output_is_not(fabric):
    with job_on(fabric, "hang") as job:
        wait_until(lambda: job.output().count("heartbeat") > 3, job.output)
        assert traffic_of(job) == Traffic.NONE


def test_a_probe_stops_no_thread():
    def sleeps(ranks):
        lines = (Path(f"/proc/{rank.pid}/status").read_text().splitlines() for rank in ranks)
        return [line for found in lines for line in found if line.startswith("voluntary")]

    with job_on("self,vader", "compute", 600) as job:
        before = sleeps(job.family())
        traffic_of(job)
        assert sleeps(job.family()) == before
        job.family()[0].suspend()
        wait_until(lambda: sleeps(job.family()) != before, "a stop to show")
