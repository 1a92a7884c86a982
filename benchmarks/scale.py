"""Simulated large jobs through the real graph, matcher, reports and bundle. Prints a table.

Each runs in a process of its own: diagnose, write the bundle with its reports, open it again.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from hangscope import diagnose, load_bundle
from hangscope.attachment import save
from hangscope.reports.terminal import render
from support.jobs import mpi_job
from support.mpis import OPENMPI4
from support.simulation import SHAPES, expected, multiplied


def measure(real, shape, size):
    from rich.console import Console

    capture = multiplied(load_bundle(real), shape, size)
    start = time.process_time()
    diagnosis = diagnose(capture)
    assert diagnosis.findings[0].signature == expected(shape, size)[0]
    lines = len(Console(width=80).render_lines(render(diagnosis)))
    with tempfile.TemporaryDirectory() as folder:
        bundle = save(capture, diagnosis, Path(folder, "job.zip"))
        del capture, diagnosis
        assert sum(len(node.processes) for node in load_bundle(bundle).nodes) == size
        seconds, megabytes = time.process_time() - start, bundle.stat().st_size / 1e6
    print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, megabytes, lines)


def main(shapes, sizes):
    print("| shape | ranks | CPU s | time a rank, against the first | GiB | bundle MB | lines |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for shape in shapes:
        with (
            mpi_job(OPENMPI4, "faults.c", SHAPES[shape]) as job,
            tempfile.NamedTemporaryFile() as real,
        ):
            real.write(Path(job.attach()["bundle"]).read_bytes())
            real.flush()
            job.process.terminate()
            baseline = None
            for size in sizes:
                words = [sys.executable, __file__, "--one", real.name, shape, str(size)]
                seconds, memory, megabytes, lines = map(
                    float, subprocess.check_output(words).split()
                )
                baseline = baseline or seconds / size
                ratio = seconds / size / baseline
                figures = f"{seconds:.1f} | {ratio:.2f} | {memory:.2f} | {megabytes:.1f}"
                print(f"| {shape} | {size:,} | {figures} | {lines:.0f} |", flush=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--shapes", nargs="*", default=list(SHAPES))
parser.add_argument("--sizes", nargs="*", type=int, default=[13_056, 131_072])
parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
options = parser.parse_args()
if options.one:
    measure(Path(options.one[0]), options.one[1], int(options.one[2]))
else:
    main(options.shapes, options.sizes)
