"""What `hangscope run` costs a healthy job: its CPU time, against that of the job's own cores.

Each run lasts a little over 1.5 --stall periods, so it holds the start, three probes and, for
ranks that only compute, one look at the stacks. Wall time varies by more than the 1% in question.
"""

import argparse
import contextlib
import ctypes
import os
import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.mpis import OPENMPI4
from support.tools import HANGSCOPE

PR_SET_CHILD_SUBREAPER = 36
RANKS = 2
BUDGET = 0.01


def children_seconds() -> float:
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def guard_seconds(case: str, stall: int, seconds: int) -> float:
    job = [OPENMPI4.mpiexec, "-n", RANKS, *OPENMPI4.command("guard_cases.c"), case, seconds]
    timed = ["bash", "-c", 'nice "$@" && times', "bash", *map(str, job)]
    before = children_seconds()
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [HANGSCOPE, "run", f"--stall={stall}", "--", *timed],
            env=os.environ | OPENMPI4.environment,
            cwd=folder,
            capture_output=True,
            text=True,
            check=True,
        )
    if "hangscope" in done.stderr:
        sys.exit(f"The guard did not keep quiet:\n{done.stderr}")
    own = sum(60 * int(m) + float(s) for m, s in re.findall(r"(\d+)m([\d.]+)s", done.stdout))
    return children_seconds() - before - own


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stall", type=int, default=600, help="in seconds")
    stall = parser.parse_args().stall
    # Helpers that outlive their parent are then counted too.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    seconds, shares = 3 * stall // 2 + 15, []
    for case in ("communicate", "compute"):
        used = guard_seconds(case, stall, seconds)
        shares.append(used / (RANKS * seconds))
        print(
            f"{case}: {used:.2f} CPU-s in {seconds} s, {shares[-1]:.2%} of {RANKS} cores",
            flush=True,
        )
    sys.exit(max(shares) >= BUDGET)


if __name__ == "__main__":
    main()
