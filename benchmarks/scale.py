"""The CPU time and memory that simulated large jobs take. Prints tables.

Each measurement runs in a process of its own. The baseline is unzipping and parsing the same
bundle's JSON with Python's standard library.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from msgspec.structs import replace

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from hangscope import load_bundle
from hangscope.bundle.write import write_bundle
from support.jobs import mpi_job
from support.large_jobs import SHAPES, expected, header, multiplied_nodes
from support.mpis import OPENMPI4

PARSE_JSON = """
import io, json, sys, zipfile
for line in io.BufferedReader(zipfile.ZipFile(sys.argv[1]).open("nodes.jsonl"), 1 << 20):
    json.loads(line)
"""
# The capture is in memory when the clock starts.
ROUND_TRIP = """
import gc, sys, tempfile, time
from pathlib import Path
from hangscope import diagnose, load_bundle
from hangscope.attachment import save
gc.set_threshold(200_000)  # as the command does
capture = load_bundle(sys.argv[1])
start = time.process_time()
diagnosis = diagnose(capture)
assert diagnosis.findings[0].signature == sys.argv[2]
with tempfile.TemporaryDirectory() as folder:
    bundle = save(capture, diagnosis, Path(folder, "job.zip"))
    del capture, diagnosis
    assert load_bundle(bundle).nodes
    print(time.process_time() - start, bundle.stat().st_size / 1e6)
"""


def measured(arguments, folder):
    """Return the CPU seconds, the peak MiB and the output of a run of Python."""
    with tempfile.TemporaryFile("w+") as output:
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, cwd=folder, stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, command
        output.seek(0)
        return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output.read()


def simulated_bundle(shape, size, folder):
    """Write a bundle of format 1, with one record for each rank."""
    with mpi_job(OPENMPI4, "faults.c", SHAPES[shape]) as job:
        real = load_bundle(job.attach()["bundle"])
    capture = replace(header(real, size), nodes=multiplied_nodes(real, shape, size))
    return write_bundle(capture, {}, folder / f"{shape}-{size}.zip")


def measure(part, bundle, signature):
    """Return the seconds and MiB of one part, and a remark."""
    if part != "round-trip":
        return *measured(["-m", "hangscope", part, bundle], bundle.parent)[:2], ""
    _, memory, output = measured(["-c", ROUND_TRIP, bundle, signature], bundle.parent)
    seconds, megabytes = map(float, output.split())
    return seconds, memory, f" a bundle of {megabytes:.0f} MB"


SIZES = {"round-trip": 1 << 20, "analyze": 1 << 18, "share": 1 << 17}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", default=list(SIZES), help=", ".join(SIZES))
parser.add_argument("--shapes", nargs="*", default=list(SHAPES))
parser.add_argument("--ranks", type=int, help="in place of each part's own size")
options = parser.parse_args()
with tempfile.TemporaryDirectory() as work:
    for part in options.parts:
        size = options.ranks or SIZES[part]
        print(f"\n| {part}, {size:,} ranks | CPU s | MiB | against parsing the JSON |")
        for shape in options.shapes:
            bundle = simulated_bundle(shape, size, Path(work))
            baseline = measured(["-c", PARSE_JSON, bundle], work)[0]
            seconds, memory, remark = measure(part, bundle, expected(shape, size)[0])
            figures = f"{seconds:.1f} | {memory:,.0f} | {seconds / baseline:.1f}"
            print(f"| {shape} | {figures} |{remark}", flush=True)
            bundle.unlink()
