"""hangscope and its jobs on other builds of Python than the one that runs the tests."""

import sys
from pathlib import Path

import pytest

from hangscope import load_bundle
from support.jobs import local_job
from support.mpis import build
from support.tools import HOME, diagnosis_of, finding, outcome, require, require_x86, run
from support.training import await_stillness, python_job

TOOL_BUILDS = ("own", "3.11", "3.14")
JOB_BUILDS = ("own", "3.10", "3.11", "3.12", "3.13", "3.14")
# These need system calls that the `os` module of conda-forge's Python does not have.
TIMED_RECEIVE = """
import socket, struct
server = socket.create_server(("127.0.0.1", 0))
client = socket.create_connection(server.getsockname())
client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 3600, 0))
print("ready", flush=True)
client.recv(1)
"""
PAUSE = '#include <unistd.h>\nint main(void) { write(1, "ready\\n", 6); return pause(); }\n'


def python_of(build_name):
    """Return the tests' own interpreter, or conda-forge's of a version."""
    python = sys.executable if build_name == "own" else HOME / "conda" / build_name / "bin/python"
    require(Path(python).exists(), f"conda-forge's Python {build_name}")
    return python


def attach(tool, job):
    await_stillness(job)
    command = [Path(python_of(tool)).with_name("hangscope"), "attach", "--pid", job.pid]
    diagnosis = diagnosis_of(run([*command, "--json", "--window=0.3"], cwd=job.folder))
    return diagnosis, load_bundle(job.folder / diagnosis["bundle"]).nodes[0]


@pytest.mark.parametrize("job_build", JOB_BUILDS)
@pytest.mark.parametrize("tool", TOOL_BUILDS)
def test_the_owners_of_locks_are_read(tool, job_build):
    require_x86()
    with python_job("lock_order", python=python_of(job_build)) as job:
        diagnosis, _ = attach(tool, job)
    assert outcome(diagnosis) == ("hung", "mutex-deadlock", "0")
    evidence = "\n".join(finding(diagnosis, "mutex-deadlock")["evidence"])
    assert "`table` (owner: thread" in evidence and "`journal` (owner: thread" in evidence


@pytest.mark.parametrize("tool", TOOL_BUILDS[1:])
def test_the_timeout_of_a_socket_is_read(tool):
    with local_job([sys.executable, "-c", TIMED_RECEIVE], ready=1) as job:
        _, node = attach(tool, job)
    assert any(file.tcp and file.tcp.has_timeout for file in node.processes[0].files)


@pytest.mark.parametrize("tool", TOOL_BUILDS[1:])
def test_a_program_linked_by_gold_has_stacks(tool, tmp_path):
    (tmp_path / "pause.c").write_text(PAUSE)
    with local_job([build(tmp_path / "pause.c", "gcc", "-fuse-ld=gold")], ready=1) as job:
        _, node = attach(tool, job)
    assert "main" in [frame.function for frame in node.stacks[node.processes[0].threads[0].stack]]
