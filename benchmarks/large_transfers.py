"""Counts the large blocking calls that come back short while hangscope looks at their program."""

import argparse
import itertools
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.safety import TRANSFERS, prefix_for, transferring_job, transfers_of
from support.tools import HANGSCOPE, wait_until

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--looks", type=int, default=4, help="at each program")
parser.add_argument("--transfers", type=int, default=100_000, help="the least for each row")
options = parser.parse_args()


def under_attaches(mode, perf_events):
    with transferring_job(mode) as job:
        for _ in range(options.looks):
            job.attach(window="0.5", prefix=prefix_for(perf_events))
        return transfers_of(job)


def under_run(mode, perf_events):
    guard = [*prefix_for(perf_events), HANGSCOPE, "run", "-v", "--stall=0.1", "--window=0.5", "--"]
    with transferring_job(mode, guard) as job:
        wait_until(lambda: job.output().count("and the job is") >= options.looks, job.output)
        return transfers_of(job)


print("| under | perf events | calls | short |")
print("| --- | --- | --- | --- |")
for (name, measure), allowed in itertools.product(
    (("repeated attaches", under_attaches), ("`run`", under_run)), (True, False)
):
    counts = []
    while sum(calls for _, calls in counts) < options.transfers:
        counts += [measure(mode, allowed) for mode in TRANSFERS]
    short, calls = map(sum, zip(*counts, strict=True))
    print(f"| {name} | {'allowed' if allowed else 'refused'} | {calls:,} | {short} |", flush=True)
