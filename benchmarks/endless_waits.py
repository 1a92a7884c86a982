"""Generated jobs that poll, spin or sleep for ever. None may be called progressing."""

import argparse
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.endless_jobs import BACKGROUNDS, WAYS, endless_job
from support.safety import prefix_for

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--jobs", type=int, default=len(WAYS) * len(BACKGROUNDS))
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--without-perf-events", action="store_true")
options = parser.parse_args()

verdicts = Counter()
for seed in range(options.first, options.first + options.jobs):
    with endless_job(seed).start() as job:
        diagnosis = job.attach(prefix=prefix_for(not options.without_perf_events))
    verdicts[diagnosis["verdict"]] += 1
    print(f"{seed} {endless_job(seed)}: {diagnosis['verdict']}: {diagnosis['summary']}", flush=True)
print(dict(verdicts))
sys.exit(bool(verdicts["progressing"]))
