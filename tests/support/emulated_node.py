"""What scripts/test-aarch64 runs on its node, which has no pytest: real jobs, each attached to.

A case is LIBRARY:NAME, where NAME is a case of faults.c, or of the demo for mpi4py.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from hangscope.bundle.read import read_bundle
from hangscope.demo import launch

RANKS = 3
SECONDS = 300
EXPECTED = {
    "openmpi:root_stuck_in_gather": ("hung", "root-stuck-in-gather"),
    "openmpi:bare_barrier": ("progressing", None),
    "mpich:recv_cycle": ("hung", "recv-cycle"),
    "openmpi:wait_cycle": ("hung", "wait-cycle"),
    "mpi4py:file-lock": ("hung", "file-lock"),
    "mpich:bare_barrier": ("progressing", None),
    "mpi4py:tag-mismatch": ("hung", "tag-mismatch"),
}
SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "MPI4PY_LIBMPI": "libmpi.so.40",
}


def attach(pid):
    options = ["--pid", str(pid), "--json", "--verbose", f"--deadline={SECONDS}", "--window=1"]
    command = [sys.executable, "-m", "hangscope", "attach", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    print(*done.stderr.splitlines()[-40:], sep="\n")
    return json.loads(done.stdout)


def diagnose(library, name):
    if library == "mpi4py":
        with launch.hanging_job(name) as pid:
            for rank in psutil.Process(pid).children(recursive=True):
                rank.nice(19)
            return attach(pid)
    command = [f"mpiexec.{library}", "-n", str(RANKS), f"/tests/faults.{library}", name]
    with tempfile.NamedTemporaryFile() as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        job = subprocess.Popen(command, preexec_fn=lambda: os.nice(19), **streams)
        try:
            end = time.monotonic() + SECONDS
            while (output := Path(log.name).read_text()).count("ready") < RANKS:
                assert job.poll() is None and time.monotonic() < end, output
                time.sleep(0.5)
            return attach(job.pid)
        finally:
            job.send_signal(signal.SIGTERM)
            job.wait()


def passes(case):
    diagnosis = diagnose(*case.split(":"))
    cause = next((f for f in diagnosis["findings"] if not f["note"]), {})
    for node in read_bundle(Path(diagnosis["bundle"])).nodes:
        for process in (p for p in node.processes if p.role == "rank"):
            main = process.threads[0]
            names = [frame.function for frame in node.stacks[main.stack or 0]][:12]
            print(process.rank, main.call, main.changes, main.stayed_in_call, main.seen_waiting)
            print("   ", names)
    print(diagnosis["gaps"], cause.get("evidence"))
    outcome = diagnosis["verdict"], cause.get("signature")
    print("result:", case, *outcome, cause.get("confidence"), cause.get("culprits"))
    return outcome == EXPECTED[case]


def main():
    os.environ.update(SETTINGS)
    launch.START_SECONDS = SECONDS
    failed = []
    for case in sys.argv[1:] or EXPECTED:
        try:
            failed += [] if passes(case) else [case]
        except Exception as error:
            print("result:", case, type(error).__name__, error)
            failed.append(case)
    print(f"failed: {' '.join(failed)}" if failed else "all passed")


if __name__ == "__main__":
    main()
