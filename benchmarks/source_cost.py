"""What variables and source cost a collector: its CPU time with them, against that without.

The two kinds of run take turns on one hung job. Wall time varies more than the 10% in question.
"""

import argparse
import contextlib
import ctypes
import os
import resource
import socket
import statistics
import subprocess
import sys
from pathlib import Path

import msgspec

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from hangscope.model.wire import Report, ReportReader, Request, Selector
from support.jobs import mpi_job
from support.mpis import OPENMPI4

PR_SET_CHILD_SUBREAPER = 36
BUDGET = 1.1  # for a job with debug info; Python's variables have a budget in seconds
JOBS = {
    "C, -g -O2": ("why/parting.c", ["nan_exit"], ("-g", "-O2", "-lm")),
    "Fortran, -g -O2": ("why/converge.f90", [], ("-g", "-O2")),
    "C++, -g": ("why/commands.cpp", [], ("-g",)),
    "Python": ("why/converge.py", [], ()),
}


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def collector_seconds(launcher: int, with_source: bool) -> float:
    """Of one sample of every rank, with the collector's worker."""
    host, before = socket.gethostname(), children_seconds()
    request = Request(os.getuid(), Selector(pids={host: [launcher]}), 0, 60)
    request.with_source = with_source
    command = [sys.executable, "-P", "-m", "hangscope.collectors", host]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as collector:
        assert collector.stdin and collector.stdout
        collector.stdin.write(msgspec.json.encode(request) + b"\n")
        collector.stdin.flush()
        reports: list[Report] = list(filter(None, map(ReportReader().feed, collector.stdout)))
    with contextlib.suppress(ChildProcessError):
        os.waitpid(-collector.pid, 0)  # its worker, which we have inherited
    assert bool(reports[-1].node.scopes) == with_source
    return children_seconds() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--runs", type=int, default=9)
    options = parser.parse_args()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    yielding = {"OMPI_MCA_mpi_yield_when_idle": "1"}
    ratios = {}
    for name, (program, arguments, flags) in JOBS.items():
        with mpi_job(
            OPENMPI4, program, *arguments, ranks=options.ranks, flags=flags, environment=yielding
        ) as job:
            pairs = [
                (collector_seconds(job.pid, False), collector_seconds(job.pid, True))
                for _ in range(options.runs)
            ]
        without = statistics.median(pair[0] for pair in pairs)
        ratios[name] = statistics.median(second / first for first, second in pairs)
        print(f"{name}: {without:.2f} s of CPU without source, and {ratios[name]:.3f} of that with")
    sys.exit(any(ratio > BUDGET for name, ratio in ratios.items() if name != "Python"))


if __name__ == "__main__":
    main()
