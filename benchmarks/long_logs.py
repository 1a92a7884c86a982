"""The CPU time and memory of `analyze` on simulated text of two sizes. The time must grow no faster
than the text, the memory must stay under 300 MiB, and the culprit must be found."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PASTED = Path(__file__).parent.parent / "tests/data/pasted"
HANGSCOPE = Path(sys.prefix, "bin", "hangscope")
RANKS, CULPRIT, MAX_MEBIBYTES = 4096, 2, 300
STEPS = "".join(f"{n % 64:3}: step {n}, residual 1.25e-07, 31.5 s\n" for n in range(25_000))


def write_log(file, size):
    """A program's own output, with three stacks in the middle."""
    for middle in ((PASTED / "gdb-different-collectives.txt").read_text(), ""):
        for _ in range(size // 2 // len(STEPS)):
            file.write(STEPS)
        file.write(middle)


def dump(rank, moment):
    """gdb's stacks of four threads, with the addresses and arguments that differ between ranks."""
    base, lines = 0x7F0000000000 + (rank << 24), []
    for thread in (4, 3, 2, 1):
        lines.append(
            f'Thread {thread} (Thread {base:#x} (LWP {10 * rank + thread + 1000}) "tide"):'
        )
        names = [f"progress_{depth} (state={base + depth:#x})" for depth in range(8)]
        names = [f"{name} at runtime/progress.c:{40 + at}" for at, name in enumerate(names)]
        if thread == 1:
            call = "Bcast" if rank == CULPRIT else "Allreduce"
            names += [f"PMPI_{call} () from /opt/mpi/lib/libmpi.so.40"]
            names += [f"advance (cells={rank + 900}, step={moment}) at tide.c:{len(call)}"]
            names += ["main (argc=1) at tide.c:90"]
        else:
            names += ["start_thread () from /lib/libc.so.6"]
        lines += (f"#{at:<2} {base + at:#018x} in {name}" for at, name in enumerate(names))
    return lines


def write_stacks(file, size, label="{rank:4}: {line}\n", heading=""):
    """Every rank's stacks under `srun -l`, dumped again and again."""
    count = 0
    while file.tell() < size or count < RANKS:
        moment, rank = divmod(count, RANKS)
        file.write(heading.format(rank=rank))
        file.write("".join(label.format(rank=rank, line=line) for line in dump(rank, moment)))
        count += 1


def write_headed_stacks(file, size):
    write_stacks(file, size, "{line}\n", "Rank {rank}:\n")


def measure(write, megabytes):
    with tempfile.NamedTemporaryFile("w", suffix=".log") as log:
        write(log, megabytes * 1_000_000)
        log.flush()
        run = subprocess.Popen([HANGSCOPE, "analyze", "--json", log.name], stdout=subprocess.PIPE)
        diagnosis = json.load(run.stdout)
        usage = os.wait4(run.pid, 0)[2]
    seconds, memory = usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> 10
    culprits = diagnosis["findings"][0]["culprits"]
    is_whole = not any("time ran out" in gap["what"] for gap in diagnosis["gaps"])
    print(
        f"{megabytes} MB: {seconds:.1f} CPU s, {memory} MiB, culprit {culprits}, whole: {is_whole}"
    )
    return seconds, is_whole and culprits == str(CULPRIT) and memory <= MAX_MEBIBYTES


KINDS = {"log": write_log, "stacks": write_stacks, "headed-stacks": write_headed_stacks}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("kind", choices=KINDS, nargs="?", default="stacks")
parser.add_argument("--megabytes", type=int, default=500)
options = parser.parse_args()
small, large = (measure(KINDS[options.kind], options.megabytes // part) for part in (10, 1))
print(f"ten times the text: {large[0] / small[0]:.1f} times the time")
sys.exit(large[0] > 13 * small[0] or not small[1] or not large[1])
