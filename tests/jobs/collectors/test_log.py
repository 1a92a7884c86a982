"""The log that a collector sends along."""

import os
import subprocess
import sys

import msgspec

from hangscope.model.wire import ReportReader, Request, Selector
from support.jobs import mpi_job
from support.mpis import OPENMPI4
from support.tools import require_x86, wait_until


def collect(pid, verbose):
    request = Request(os.getuid(), Selector(pids={"node": [pid]}), 0, 20, verbose=verbose)
    command = [sys.executable, "-Pm", "hangscope.collectors", "node"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as collector:
        collector.stdin.write(msgspec.json.encode(request) + b"\n")
        collector.stdin.flush()
        reports = filter(None, map(ReportReader().feed, collector.stdout))
        return [line for report in reports for line in report.log]


def test_the_log_says_why_a_rank_was_not_read():
    require_x86()
    with mpi_job(OPENMPI4, "faults.py", "pickled_allreduce") as job:
        assert collect(job.pid, verbose=False) == []

        def explained():
            return any("rank 2" in line and "ending" in line for line in collect(job.pid, True))

        wait_until(explained, "a line on the rank in MPI_Finalize")
