"""Generated healthy jobs that look hung. None may be called hung, and none may be killed."""

import argparse
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.healthy_jobs import WAYS, healthy_job
from support.tools import HANGSCOPE, diagnosis_of, hangscope

GUARD = (HANGSCOPE, "run", "--stall=1s", "--window=0.5", "--kill", "--")
GUARDED_SECONDS = 20  # time enough for two proofs


def attach(seed, count, window):
    job, verdicts = healthy_job(seed), Counter()
    with job.start(seconds=600) as running:
        for _ in range(count):
            options = ("--pid", running.pid, "--json", "--window", window, "-o", running.folder)
            done = hangscope("attach", *options)
            # Some libraries run a slow operator on another rank, and the job is over at once.
            if done.returncode and running.process.poll() == 0:
                verdicts["jobs that had finished"] += 1
                break
            verdicts[diagnosis_of(done)["verdict"]] += 1
    print(f"{seed} {job}: {dict(verdicts)}", flush=True)
    return verdicts


def guard(seed):
    job = healthy_job(seed)
    with job.start(GUARDED_SECONDS, GUARD) as running:
        status = running.process.wait(20 * GUARDED_SECONDS)
        has_finished = status == 0 and running.output().count("done") >= job.ranks
    print(f"{seed} {job}: status {status}", flush=True)
    return Counter(["finished" if has_finished else "killed or failed"])


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("mode", choices=["attach", "kill"])
parser.add_argument("--jobs", type=int, default=len(WAYS))
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--attaches", type=int, default=5, help="to each job")
parser.add_argument("--window", default="0.5")
parser.add_argument("--at-once", type=int, default=1)
options = parser.parse_args()


def measure(seed):
    return guard(seed) if options.mode == "kill" else attach(seed, options.attaches, options.window)


with ThreadPoolExecutor(options.at_once) as pool:
    total = sum(pool.map(measure, range(options.first, options.first + options.jobs)), Counter())
print(dict(total))
sys.exit(bool(total["hung"] or total["killed or failed"]))
