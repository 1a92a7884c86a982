"""The CPU time and memory of `analyze` on simulated logs of two sizes. Both must grow no faster
than the log, and the stacks in its middle must be found."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PASTED = Path(__file__).parent.parent / "tests/data/pasted"
HANGSCOPE = Path(sys.prefix, "bin", "hangscope")
STEPS = "".join(f"{n % 64:3}: step {n}, residual 1.25e-07, 31.5 s\n" for n in range(25_000))


def measure(megabytes):
    with tempfile.NamedTemporaryFile("w", suffix=".log") as log:
        for middle in ((PASTED / "gdb-different-collectives.txt").read_text(), ""):
            for _ in range(megabytes * 500_000 // len(STEPS)):
                log.write(STEPS)
            log.write(middle)
        log.flush()
        run = subprocess.Popen([HANGSCOPE, "analyze", "--json", log.name], stdout=subprocess.PIPE)
        diagnosis = json.load(run.stdout)
        usage = os.wait4(run.pid, 0)[2]
    seconds, culprits = usage.ru_utime + usage.ru_stime, diagnosis["findings"][0]["culprits"]
    print(f"{megabytes} MB: {seconds:.1f} CPU s, {usage.ru_maxrss >> 10} MiB, culprit {culprits}")
    return seconds, usage.ru_maxrss


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--megabytes", type=int, default=1000)
largest = parser.parse_args().megabytes
small, large = measure(largest // 10), measure(largest)
print(
    f"ten times the log: {large[0] / small[0]:.1f} times the time, {large[1] / small[1]:.1f} memory"
)
sys.exit(large[0] > 13 * small[0] or large[1] > 2 * small[1])
