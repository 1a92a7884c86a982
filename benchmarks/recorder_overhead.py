"""What `hangscope run --record` costs two ranks on an idle machine. Prints a Markdown table.

It fails if a ping-pong takes 2% longer, if LAMMPS prints other numbers, or if the library takes
over 2 MiB. LAMMPS is measured where Debian's package is installed.
"""

import argparse
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.mpis import INTEL_NEW, MPICH5, OPENMPI4, OPENMPI5
from support.recorder import recording
from support.tools import run

MELT = """units lj
lattice fcc 0.8442
region box block 0 10 0 10 0 10
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 3.0 87287 loop geom
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0 2.5
neigh_modify every 20 delay 0 check no
fix 1 all nve
thermo 50
run 500
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--pairs", type=int, default=15, help="of runs of LAMMPS")
options = parser.parse_args()
PRELOAD = {"LD_PRELOAD": recording()["LD_PRELOAD"]}


def output_of(mpi, command, variables):
    done = run([mpi.mpiexec, "-n", 2, *command], env=os.environ | mpi.environment | variables)
    assert done.returncode == 0, done.stderr
    return done.stdout


def print_row(name, pairs, unit):
    """Print the median of the ratios, and return it as a share."""
    plain, share = median(a for a, _ in pairs), median(b / a for a, b in pairs) - 1
    print(f"| {name} | {plain:.3g} {unit} | {share:+.1%} |", flush=True)
    return share


def lammps_is_unchanged():
    with tempfile.NamedTemporaryFile("w") as script:
        script.write(MELT)
        script.flush()
        command = ["lmp", "-in", script.name, "-log", "none"]
        runs = [output_of(OPENMPI4, command, each) for each in ({}, PRELOAD) * options.pairs]
    seconds = [float(re.search(r"Loop time of (\S+)", text)[1]) for text in runs]
    print_row("LAMMPS, 4,000 atoms", list(zip(seconds[::2], seconds[1::2], strict=True)), "s")
    return len({re.search(r"Step(.*)Loop time", text, re.DOTALL)[1] for text in runs}) == 1


print("| what | unrecorded | recorded |\n| --- | --- | --- |")
has_passed = True
for mpi in (OPENMPI4, OPENMPI5, MPICH5, INTEL_NEW):
    lines = output_of(mpi, mpi.command("recorder/ping_pong.c", "-O2"), PRELOAD).splitlines()
    for kind in ("ping-pong", "allreduce"):
        pairs = [tuple(map(float, line.split()[1:])) for line in lines if line.startswith(kind)]
        share = print_row(f"{kind}, {mpi.name}", pairs, "ns")
        has_passed &= kind != "ping-pong" or share < 0.02
if options.pairs and shutil.which("lmp"):
    has_passed &= lammps_is_unchanged()
size = int(run(["size", PRELOAD["LD_PRELOAD"]]).stdout.split()[-3])
print(f"\nThe library takes at most {size / (1 << 20):.2f} MiB a rank.")
sys.exit(not has_passed or size > 2 << 20)
