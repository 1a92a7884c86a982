"""Attaches to varied healthy jobs, and counts the verdicts. None may be `hung`."""

import argparse
import itertools
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.catalogue import DECEPTIVE, LOCAL_CASES
from support.jobs import mpi_job
from support.mpis import ALL

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--attaches", type=int, default=200)
parser.add_argument("--each", type=int, default=4, help="attaches to each job")
parser.add_argument("--window", default="0.5", help="shorter than the default, and so harder")
options = parser.parse_args()

portable = [case for case in LOCAL_CASES if not case.flags and case.program != "destructor.cpp"]
healthy = [
    *DECEPTIVE * 3,
    *((c.program, c.name or c.signature.replace("-", "_"), c.ranks) for c in portable),
]
verdicts = Counter()
for (program, name, ranks), mpi in zip(itertools.cycle(healthy), itertools.cycle(ALL)):
    if verdicts.total() >= options.attaches:
        break
    with mpi_job(mpi, program, name, "fixed", ranks=ranks) as job:
        for _ in range(options.each):
            verdict = job.attach(window=options.window)["verdict"]
            verdicts[verdict] += 1
            if verdict != "progressing":
                print(f"{verdict}: {name} of {program} on {mpi.name}", flush=True)
print(dict(verdicts))
sys.exit(bool(verdicts["hung"]))
