"""The log that a collector sends along."""

import os
import re
import subprocess
import sys

import msgspec
import pytest

from hangscope.model.wire import ReportReader, Request, Selector
from support.jobs import mpi_job
from support.mpis import OPENMPI4, OPENMPI5
from support.tools import require_x86


def collect(pid, verbose):
    request = Request(os.getuid(), Selector(pids={"node": [pid]}), 0, 20, verbose=verbose)
    command = [sys.executable, "-Pm", "hangscope.collectors", "node"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as collector:
        collector.stdin.write(msgspec.json.encode(request) + b"\n")
        collector.stdin.flush()
        reports = filter(None, map(ReportReader().feed, collector.stdout))
        return [line for report in reports for line in report.log]


def test_the_log_says_what_was_learned_from_which_rank():
    require_x86()
    with mpi_job(OPENMPI4, "faults.c", "recv_cycle") as job:
        assert collect(job.pid, verbose=False) == []
        lines = collect(job.pid, verbose=True)
    assert any(re.search(r"rank \d \(pid \d+\): learned how communicators", line) for line in lines)


def test_open_mpi_is_tried_only_for_the_kind_of_request_that_is_met():
    require_x86()
    with mpi_job(OPENMPI4, "extra_gather.c") as job:
        log = "\n".join(collect(job.pid, verbose=True))
    assert "learned MPI_Irecv" in log and "MPI_Issend" not in log


@pytest.mark.parametrize("mpi", [OPENMPI4, OPENMPI5], ids=lambda mpi: mpi.name)
def test_only_a_rank_of_open_mpi_that_holds_a_message_is_probed_for_it(mpi):
    require_x86()
    with mpi_job(mpi, "faults.c", "tag_mismatch") as job:
        log = "\n".join(collect(job.pid, verbose=True))
        ranks = job.attach()["ranks"]
    spared = re.findall(r"rank (\d) .*without probing", log)
    assert "1" in spared and ranks[1]["arrived"] == []
    assert "2" not in spared and [message["tag"] for message in ranks[2]["arrived"]] == [8]
