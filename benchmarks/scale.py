"""Simulated large jobs, beside the first release on the same jobs. Prints tables.

Each measurement runs in a process of its own. At a million ranks the first release needs 13 GiB.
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
from support.tools import REPOSITORY

BASELINE = "b6abe5e"
# Only what both releases have. The capture is in memory when the clock starts.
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


def baseline_in(folder):
    """The environment in which Python imports the first release."""
    packages = ("hangscope", "collectors", "signatures")
    archive = subprocess.check_output(["git", "archive", BASELINE, *packages], cwd=REPOSITORY)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    for name in packages[1:]:
        (folder / name).rename(folder / "hangscope" / name)
    return os.environ | {"PYTHONPATH": str(folder)}


def measured(arguments, environment, folder):
    """CPU seconds, peak MiB, and the output."""
    with tempfile.TemporaryFile("w+") as output:
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, env=environment, cwd=folder, stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, command
        output.seek(0)
        return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output.read()


def simulated_bundle(shape, size, folder):
    """In format 1, which both releases read."""
    with mpi_job(OPENMPI4, "faults.c", SHAPES[shape]) as job:
        real = load_bundle(job.attach()["bundle"])
    capture = replace(header(real, size), nodes=multiplied_nodes(real, shape, size))
    return write_bundle(capture, {}, folder / f"{shape}-{size}.zip")


def round_trip(bundle, signature, environments):
    runs = [measured(["-c", ROUND_TRIP, bundle, signature], e, bundle.parent) for e in environments]
    (theirs, _), (ours, megabytes) = (map(float, output.split()) for _, _, output in runs)
    return compared(theirs, runs[0][1], ours, runs[1][1]) + f" a bundle of {megabytes:.0f} MB"


def analyze(bundle, _, environments):
    theirs, ours = (command("analyze", bundle, environment) for environment in environments)
    return compared(*theirs, *ours)


def share(bundle, _, environments):
    theirs, ours = (command("share", bundle, environment) for environment in environments)
    old, new = (command("analyze", bundle, environment)[0] for environment in environments)
    return compared(*theirs, *ours) + f" analyze: {old:.1f} s then, {new:.1f} s now"


def command(name, bundle, environment):
    return measured(["-m", "hangscope", name, bundle], environment, bundle.parent)[:2]


def compared(their_seconds, their_memory, seconds, memory):
    theirs = f"{their_seconds:.1f} | {their_memory:,.0f}"
    return f"{theirs} | {seconds:.1f} | {memory:,.0f} | {their_seconds / seconds:.1f} |"


PARTS = {
    "round-trip": (round_trip, 1 << 20),
    "analyze": (analyze, 1 << 18),
    "share": (share, 1 << 17),
}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
parser.add_argument("--shapes", nargs="*", default=list(SHAPES))
parser.add_argument("--ranks", type=int, help="in place of each part's own size")
options = parser.parse_args()
with tempfile.TemporaryDirectory() as old, tempfile.TemporaryDirectory() as work:
    environments = baseline_in(Path(old)), os.environ
    for part in options.parts:
        measure, size = PARTS[part][0], options.ranks or PARTS[part][1]
        print(f"\n| {part}, {size:,} ranks | {BASELINE}: CPU s | MiB | now: CPU s | MiB | ratio |")
        for shape in options.shapes:
            bundle = simulated_bundle(shape, size, Path(work))
            signature, _ = expected(shape, size)
            print(f"| {shape} | {measure(bundle, signature, environments)}", flush=True)
            bundle.unlink()
