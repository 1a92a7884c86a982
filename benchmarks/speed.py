"""hangscope beside its baselines, on the same job in the same run. Needs root, for the lab."""

import argparse
import compileall
import contextlib
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil

from hangscope import collectors, errors

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.jobs import local_job, mpi_job
from support.lab import launch, running_lab
from support.mpis import OPENMPI4, published
from support.tools import HANGSCOPE, PROGRAMS, causes, diagnosis_of, run, wait_until

GDB = "gdb -nx -batch -ex 'thread apply all bt' -p"
PDSH = ("pdsh", "-R", "ssh", "-f", "64", "-w")
YIELDING = {"OMPI_MCA_mpi_yield_when_idle": "1"}
STORE = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29517", "GLOO_SOCKET_IFNAME": "lo"}
HANGS = {"mismatch": "collective-mismatch", "halo": "tag-mismatch", "cycle": "recv-cycle"}
LIBRARIES = f"{sys.executable} -c 'import drgn, msgspec, psutil, unicorn'"
FAN_OUT = """
import sys, time
from hangscope.sources.live.fanout import Fanout
from hangscope.sources.live.programs import Program
from hangscope.sources.live.targets import find_target
from hangscope.model.wire import ReportReader
from hangscope.sources.live.transports.registry import TransportChoice, routes_to
routes = routes_to(find_target(None, None, sys.argv[1]), TransportChoice.SSH)
fanout = Fanout(routes, [Program(["true"], b"", ReportReader)], 30)
fanout.await_first_samples(time.monotonic() + 60, lambda *_: None)
fanout.close()
assert all(peer.logged_in for peer in fanout.peers.values())
"""


def seconds(lab, *command, repeats=3):
    """The median, as the user's shell on the login node times it."""
    times = []
    for _ in range(repeats):
        done = lab.user("bash", "-c", 'TIMEFORMAT=%R; time "$@"', "-", *command, timeout=600)
        assert done.returncode == 0, done.stderr
        times.append(float(done.stderr.split()[-1]))
    return statistics.median(times)


def against_debuggers():
    for kind, cause in HANGS.items():
        program = OPENMPI4.command("common_hangs.c")[0]
        script = f"nice -n 19 {OPENMPI4.mpiexec} -n 64 {program} {kind}"
        settings = OPENMPI4.environment | YIELDING | {"OMPI_MCA_rmaps_base_mapping_policy": "node"}
        with running_lab(4) as lab, lab.job(script, "-N4", environment=settings, ready=64) as job:
            assert causes(lab.attach(job))[0] == cause
            tools = {"eu-stack -s": "eu-stack -s -p", "gdb -batch": GDB}
            each = "for pid in $(pgrep -x common_hangs); do {} $pid; done; true"
            baselines = {name: (*PDSH, "node[1-4]", each.format(t)) for name, t in tools.items()}
            baselines["the collector's libraries"] = (*PDSH, "node[1-4]", LIBRARIES)
            compare(lab, f"{kind}, 64 ranks on 4 nodes", job, baselines)


def against_py_spy():
    spy = f"{sys.prefix}/bin/py-spy dump --native --pid"
    mpi4py = f"nice -n 19 {launch(OPENMPI4, 'common_hangs.py', ranks=96)}"
    rank = shlex.join([sys.executable, str(published(PROGRAMS / "idle_torch.py"))])
    torch = f"for n in $(seq 0 7); do RANK=$n WORLD_SIZE=8 {rank} & done; wait"
    settings = OPENMPI4.environment | YIELDING | STORE
    for name, script, ranks in (("mpi4py", mpi4py, 96), ("torch", torch, 8)):
        with running_lab(1) as lab, lab.job(script, environment=settings) as job:
            wait_until(partial(are_ready, lab, job, ranks), f"the {name} ranks", seconds=600)
            each = f"for pid in $(pgrep -x python); do {spy} $pid; done; true"
            baselines = {"py-spy dump --native": (*PDSH, "node1", each)}
            compare(lab, f"{name}, {ranks} ranks on a node", job, baselines)


def are_ready(lab, job, ranks):
    return lab.output(job).count("ready") == ranks


def compare(lab, title, job, baselines):
    attach = (HANGSCOPE, "attach", job, "--window=0")
    cold = seconds(lab, "env", "XDG_CACHE_HOME=/nonexistent", *attach)
    warm = seconds(lab, "env", "XDG_CACHE_HOME=/home/hpcuser/.cache", *attach)
    print(f"{title}: attach --window 0 takes {cold:.2f} s, and {warm:.2f} s with a warm cache")
    for name, command in baselines.items():
        theirs = seconds(lab, *command, repeats=1 if "gdb" in name else 3)
        print(
            f"  pdsh with {name}: {theirs:.2f} s, {theirs / cold:.1f} and {theirs / warm:.1f} times"
        )


def peak_collector_memory(job, ranks):
    """The resident memory of the collector, its worker and py-spy together, in MB."""
    command = [HANGSCOPE, "attach", f"--pid={job.pid}", "--json", "--deadline=400"]
    peak = 0
    with tempfile.TemporaryFile("w+") as output:
        with subprocess.Popen(command, cwd=job.folder, stdout=output) as attaching:
            while attaching.poll() is None:
                with contextlib.suppress(psutil.Error):
                    children = psutil.Process(attaching.pid).children(recursive=True)
                    peak = max(peak, sum(child.memory_info().rss for child in children))
                time.sleep(0.02)
        output.seek(0)
        diagnosis = diagnosis_of(subprocess.CompletedProcess(command, 0, output.read()))
    assert sum(bool(rank["location"]) for rank in diagnosis["ranks"]) == ranks, diagnosis["gaps"]
    return peak / 1e6


def memory():
    with tempfile.TemporaryDirectory() as folder:
        # One object with many types, linked in many times, for debug info in bulk.
        types = "".join(
            f"struct s{n} {{ int a{n}, b{n}; }}; static struct s{n} v{n};\n" for n in range(20_000)
        )
        Path(folder, "bulk.c").write_text(types)
        assert run(["gcc", "-g", "-c", "bulk.c"], cwd=folder).returncode == 0
        flags = ("-g", *[f"{folder}/bulk.o"] * 150)
        size = Path(OPENMPI4.command("extra_gather.c", *flags)[0]).stat().st_size / 1e6
        for label, chosen in (
            ("C ranks", ()),
            (f"C ranks with {size:.0f} MB of debug info", flags),
        ):
            with mpi_job(
                OPENMPI4, "extra_gather.c", ranks=128, flags=chosen, environment=YIELDING
            ) as job:
                print(f"collector, 128 {label}: {peak_collector_memory(job, 128):.0f} MB")
    rank = shlex.join([sys.executable, str(published(PROGRAMS / "idle_torch.py"))])
    # One after another: importing torch 128 times at once takes no less time, and much more memory.
    ranks = f"for n in $(seq 0 127); do RANK=$n WORLD_SIZE=128 {rank} & sleep 0.6; done; wait"
    with local_job(["sh", "-c", ranks], STORE) as job:
        wait_until(lambda: job.output().count("ready") == 128, job.output, seconds=900)
        print(f"collector, 128 PyTorch processes: {peak_collector_memory(job, 128):.0f} MB")


def fan_out():
    with running_lab(64, MC_SLURM="0") as lab:
        ours = seconds(lab, sys.executable, "-c", FAN_OUT, "node[1-64]")
        print(f"running `true` on 64 nodes, with Python's start-up: {ours:.2f} s")
        for label, config in (("default", ""), ("curve25519", "KexAlgorithms curve25519-sha256\n")):
            lab.write(".ssh/config", config, 0o600)
            theirs = seconds(lab, *PDSH, "node[1-64]", "true")
            print(f"pdsh, {label} key exchange: {theirs:.2f} s; ours is {ours / theirs:.2f} of it")


PARTS = {
    "debuggers": against_debuggers,
    "py-spy": against_py_spy,
    "memory": memory,
    "fan-out": fan_out,
}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
parts = parser.parse_args().parts
# As pip does. In an editable install, the lab's user could not write the bytecode.
for module in (errors, collectors):
    compileall.compile_dir(Path(module.__file__).parent, quiet=1)
for part in parts:
    PARTS[part]()
