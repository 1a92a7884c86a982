"""Plants random faults in NCCL jobs on the pretend GPU, and scores the diagnoses.

It needs `scripts/set-up --wide`. The jobs come from tests/support/random_nccl.py.
"""

import argparse
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from hangscope.model.ranksets import unfold
from support.pretend_gpu import pretend_gpu
from support.random_nccl import random_program
from support.tools import diagnosis_of, hangscope, outcome, wait_until

SETTLING_SECONDS = 2  # in which a job that does not hang runs its last steps


def diagnose(gpu, program, culprit, options, bundle):
    """Return the diagnosis of the job, or None if it ran to its end."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "train.py")
        script.write_text(program.source)
        environment = {"TORCH_NCCL_ENABLE_TIMING": "1"} if options.timing else {}
        with gpu.job(script, culprit, ranks=program.ranks, environment=environment) as job:
            time.sleep(SETTLING_SECONDS)
            if job.output().count("done") == program.ranks:
                return None
            source = ["attach", "--pid", job.pid, "--window=1", "--deadline=110"]
            if options.dumps:
                source = ["analyze", dumps_of(job, program.ranks)]
            saving = ["-o", bundle] if bundle and not options.dumps else []
            return diagnosis_of(hangscope(*source, "--json", *saving, cwd=job.folder))


def dumps_of(job, ranks):
    folder = job.folder / "dumps"
    folder.mkdir()
    for process in job.family():
        process.send_signal(signal.SIGUSR1)
    wait_until(lambda: len(list(folder.iterdir())) == ranks, job.output)
    return folder


def score_of(program, diagnosis):
    causes = [finding for finding in diagnosis["findings"] if not finding["note"]]
    blamed = set().union(*(unfold(finding["culprits"]) for finding in causes))
    if not blamed:
        return "nobody blamed"
    if blamed != {program.culprit}:
        return "a tie with a victim" if program.culprit in blamed else "a victim blamed"
    text = " ".join([causes[0]["title"], *causes[0]["evidence"], ""]).replace(",", " ")
    has_line = any(f"train.py:{line} " in text for line in program.lines)
    return "right rank and line" if has_line else "right rank"


def main(options):
    tally = Counter()
    with pretend_gpu() as gpu:
        for seed in range(options.seed, options.seed + options.jobs):
            program = random_program(seed, options.ranks)
            bundle = options.keep and options.keep / f"{seed}.zip"
            diagnosis = diagnose(gpu, program, program.culprit, options, bundle)
            score = score_of(program, diagnosis) if diagnosis else "did not hang"
            tally[score] += 1
            planted = f"rank {program.culprit} of {program.ranks} {program.fault}"
            answer = outcome(diagnosis) if diagnosis else ""
            print(
                f"{seed}: {planted} in step {program.healthy_steps}: {score}", *answer, flush=True
            )
            if seed % 8 == 0 and not options.dumps:
                verdict = diagnose(gpu, program, "nobody", options, None)["verdict"]
                tally[f"healthy: {verdict}"] += 1
                print(f"{seed}: healthy: {verdict}", flush=True)
    print(dict(tally))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=40, help="every eighth also runs healthy")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ranks", type=int, nargs="+", default=[4, 4, 6, 8], help="or 16")
    parser.add_argument("--dumps", action="store_true", help="analyze the recorders' dumps alone")
    parser.add_argument("--timing", action="store_true", help="set TORCH_NCCL_ENABLE_TIMING=1")
    parser.add_argument("--keep", type=Path, help="a folder for the bundles")
    main(parser.parse_args())
