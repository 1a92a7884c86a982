"""A worker that is replaced must not make a still thread look as if it had moved."""

import sys

from support.jobs import local_job
from support.tools import run, wait_until

SAMPLE = """
import sys
from hangscope.collectors.node.stack_reader import StackReader
reader = StackReader()
for pid in map(int, sys.argv[1:]):
    sample = reader.sample(pid, [pid])[pid]
print(sample.syscall and sample.syscall.name, sample.fingerprint)
"""


def sampled_last(*jobs):
    return run([sys.executable, "-Pc", SAMPLE, *(job.pid for job in jobs)]).stdout


def test_a_fingerprint_does_not_depend_on_what_was_sampled_before():
    python = [sys.executable, "-c", "import time; print('ready', flush=True); time.sleep(600)"]
    with local_job(["sleep", 600]) as still, local_job(python, ready=1) as other:
        wait_until(lambda: "nanosleep" in sampled_last(still), "the sleep")
        assert sampled_last(other, still) == sampled_last(still)
