"""Behaving as other commands do in awkward places."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from support.jobs import local_job
from support.tools import HANGSCOPE, assert_refused, diagnosis_of, hangscope


@pytest.mark.parametrize("command", ["run", "allow-attach"])
@pytest.mark.parametrize(
    ("content", "mode", "status"),
    [
        (None, 0, 127),
        (b"#!/no/such/interpreter\n", 0o755, 127),
        (b"exit 0\n", 0o644, 126),
        (b"\x7fELF\0\0\0\0", 0o755, 126),
        (b'[ "$1" = "a b" ] && exit 9\n', 0o755, 9),
    ],
)
def test_a_command_starts_or_fails_as_in_a_shell(command, content, mode, status, tmp_path):
    if content:
        (tmp_path / "job").write_bytes(content)
        (tmp_path / "job").chmod(mode)
    done = hangscope(command, "--", "./job", "a b", cwd=tmp_path)
    assert done.returncode == status and "Traceback" not in done.stderr
    assert ("Cannot start './job'" in done.stderr) == (status > 125)


def test_a_command_with_no_name_is_not_found():
    assert hangscope("run", "--", "").returncode == 127


def test_a_folder_that_cannot_be_written_costs_no_diagnosis(tmp_path):
    with local_job(["sh", "-c", "echo ready; exec sleep 600"], ready=1) as job:
        options = ("--pid", job.pid, "--window=0", "--json")
        done = hangscope("attach", *options, cwd="/sys", env=os.environ | {"HOME": str(tmp_path)})
    assert Path(diagnosis_of(done)["bundle"]).parent == tmp_path


@pytest.mark.parametrize("arguments", [["--version"], ["signatures"]])
def test_a_full_stdout_is_no_internal_error(arguments):
    with open("/dev/full", "wb") as full:
        pipes = {"stdout": full, "stderr": subprocess.PIPE, "text": True}
        done = subprocess.run([HANGSCOPE, *arguments], **pipes)
    done.stdout = ""
    assert_refused(done, "No space left")
    assert "Exception ignored" not in done.stderr


def test_ctrl_c_while_the_program_loads_prints_nothing(tmp_path):
    """A module that takes the place of one that it imports holds it there."""
    (tmp_path / "typer.py").write_text("import sys\nprint('loading', flush=True)\nsys.stdin.read()")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = ["env", "--default-signal=INT", f"PYTHONPATH={tmp_path}", HANGSCOPE, "attach"]
    with subprocess.Popen(command, **pipes) as attach:
        assert attach.stdout.readline() == b"loading\n"
        attach.send_signal(signal.SIGINT)
        assert (attach.wait(30), attach.stderr.read()) == (130, b"")
