"""Seeded jobs with a planted slowdown that must be named, and balanced ones that get no note."""

import argparse
import os
import shutil
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.paced_jobs import busy_processes, pace_notes, paced_job
from support.tools import diagnosis_of, hangscope

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("mode", choices=["planted", "balanced"])
parser.add_argument("--jobs", type=int, default=40)
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--attaches", type=int, default=1, help="to each job")
parser.add_argument("--window", default="2")
parser.add_argument("--crowd", type=int, default=0, help="busy processes beside the jobs")
parser.add_argument("--keep", type=Path, help="a folder for the bundles")
options = parser.parse_args()
is_balanced = options.mode == "balanced"


def result_of(job, diagnosis):
    note = next((f for f in diagnosis["findings"] if f["signature"] == "slow-rank"), None)
    if is_balanced:
        return "wrong" if pace_notes(diagnosis) else f"no note, {diagnosis['verdict']}"
    if not note:
        return "missed"
    if note["culprits"] != str(job.slow_rank):
        return "wrong"
    return "right" if any(job.cause in line for line in note["evidence"]) else "right rank only"


results = Counter()
with busy_processes(options.crowd):
    for seed in range(options.first, options.first + options.jobs):
        job = paced_job(seed, is_balanced, len(os.sched_getaffinity(0)))
        with job.start() as running:
            for attach in range(options.attaches):
                arguments = "--pid", running.pid, "--json", "--window", options.window
                diagnosis = diagnosis_of(hangscope("attach", *arguments, "-o", running.folder))
                result = result_of(job, diagnosis)
                results[result] += 1
                shares = [rank["wait_share"] for rank in diagnosis["ranks"]]
                print(f"{seed} {job}: {result} {shares} load {os.getloadavg()[0]:.0f}", flush=True)
                if options.keep:
                    name = f"{options.mode}-{seed}-{attach}.zip"
                    shutil.move(diagnosis["bundle"], options.keep / name)
print(dict(results))
sys.exit(bool(results["wrong"]))
