"""Awkward ranks cost detail, never the report."""

import json
import os
import shutil
import signal
import subprocess

import pytest

from support.jobs import descendants, has_open, local_job
from support.mpis import OPENMPI4
from support.safety import ranks_of, releasable_job, start_attach
from support.tools import outcome, wait_until

STRAGGLER = ("stalled", "straggler", "0")


@pytest.mark.parametrize("mode", ["threads", "fds", "deep", "corrupt"])
def test_awkward_rank(mode):
    with releasable_job(mode) as job:
        diagnosis = job.attach()
    assert outcome(diagnosis) == STRAGGLER
    assert diagnosis["ranks"][0]["location"]["function"] == "await_release"
    assert ("only the first" in str(diagnosis["gaps"])) == (mode == "fds")


def test_deleted_executable(tmp_path):
    program = shutil.copy(OPENMPI4.command("releasable.c")[0], tmp_path)
    with local_job([OPENMPI4.mpiexec, "-n", 2, program], OPENMPI4.environment, ready=2) as job:
        os.unlink(program)
        diagnosis = job.attach()
    assert outcome(diagnosis) == STRAGGLER
    assert diagnosis["ranks"][0]["location"]["file"] == "releasable.c"


@pytest.mark.parametrize(("padding", "file"), [(0, "releasable.c"), (200_000_000, None)])
def test_compressed_debug_info_is_read_only_within_a_budget(tmp_path, padding, file):
    program, zeros = tmp_path / "padded", tmp_path / "zeros"
    with zeros.open("wb") as sparse:
        sparse.truncate(padding)
    built = OPENMPI4.command("releasable.c")[0]
    subprocess.check_call(["objcopy", f"--add-section=.debug_macro={zeros}", built, program])
    subprocess.check_call(["objcopy", "--compress-debug-sections=zlib", program])
    with local_job([OPENMPI4.mpiexec, "-n", 2, program], OPENMPI4.environment, ready=2) as job:
        diagnosis = job.attach()
    assert outcome(diagnosis) == STRAGGLER
    location = diagnosis["ranks"][0]["location"]
    # With no lines, the location is the frame at which the ranks' stacks part.
    function = "await_release" if file else "descend"
    assert (location["function"], location["file"]) == (function, file)
    assert ("debug info is too large" in str(diagnosis["gaps"])) == bool(padding)


def is_worker(process, attach_pid):
    return process.ppid() != attach_pid and has_open(process, "/mem")


def test_a_crash_of_the_reader_costs_one_process():
    with releasable_job() as job:
        attach = start_attach(job, "--window=2")

        def workers():
            return descendants(attach.pid, lambda child: is_worker(child, attach.pid))

        wait_until(workers, "the worker")[0].send_signal(signal.SIGSEGV)
        diagnosis = json.loads(attach.communicate(timeout=60)[0])
        assert set(ranks_of(job)) == {0, 1}
    assert "crashed" in str(diagnosis["gaps"])
    assert any(rank["location"] for rank in diagnosis["ranks"])
