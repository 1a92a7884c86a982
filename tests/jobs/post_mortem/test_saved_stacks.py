"""What real debuggers and runtimes print of real hung jobs."""

import signal
import sys
from pathlib import Path

import pytest

from support.dead_jobs import analyzed, hung_job, job_ended_by_sigquit, line_of
from support.jobs import local_job, mpi_job
from support.mpis import MPICH4, OPENMPI4
from support.tools import causes, marked_line, outcome, require_tools, run, wait_until

PY_SPY = str(Path(sys.prefix, "bin", "py-spy"))
GDB = ("gdb", "-nx", "-batch", "-iex", "set debuginfod enabled off")
NATIVE_TOOLS = {
    "bt": (*GDB, "-ex", "bt", "-p"),
    "bt full": (*GDB, "-ex", "thread apply all bt full", "-p"),
    "wrapped": (*GDB, "-ex", "set width 60", "-ex", "thread apply all bt", "-p"),
    "eu-stack": ("eu-stack", "-s", "-m", "-p"),
}


def dumps_of(ranks, tool):
    require_tools(tool[0])
    return [run([*tool, rank.pid]).stdout for rank in ranks]


def in_files(folder, dumps):
    folder.mkdir()
    for rank, text in enumerate(dumps):
        (folder / f"stack-rank{rank}.txt").write_text(text)
    return folder


@pytest.fixture(scope="module")
def native_dumps():
    with hung_job(MPICH4, "parted.c", flags=("-g", "-O0")) as (_, ranks):
        return {name: dumps_of(ranks, tool) for name, tool in NATIVE_TOOLS.items()}


@pytest.mark.parametrize("tool", NATIVE_TOOLS)
def test_a_file_for_each_rank(native_dumps, tool, tmp_path):
    diagnosis = analyzed(in_files(tmp_path / "stacks", native_dumps[tool]))
    assert outcome(diagnosis) == ("stalled", "collective-mismatch", "2")
    assert diagnosis["findings"][0]["confidence"] != "high"
    assert line_of(diagnosis, 2) == marked_line("parted.c", "odd")


def test_stacks_in_the_prose_of_an_issue(native_dumps, tmp_path):
    first, _, odd = native_dumps["eu-stack"]
    text = f"It hangs. Rank 2 shows this:\n\n```\n{odd}```\n\nRanks 0-1:\n```\n{first}```\nThanks!"
    (tmp_path / "issue.md").write_text(text)
    assert outcome(analyzed(tmp_path / "issue.md")) == ("stalled", "collective-mismatch", "2")


def test_ranks_come_from_the_arguments_that_gdb_printed(native_dumps, tmp_path):
    (tmp_path / "all.txt").write_text("".join(reversed(native_dumps["bt"])))
    assert outcome(analyzed(tmp_path / "all.txt")) == ("stalled", "collective-mismatch", "2")


def test_no_rank_is_invented(native_dumps, tmp_path):
    (tmp_path / "all.txt").write_text("".join(native_dumps["eu-stack"]))
    diagnosis = analyzed(tmp_path / "all.txt")
    assert outcome(diagnosis) == ("stalled", "collective-mismatch", "")
    assert diagnosis["ranks"] == []


def test_ranks_in_one_place_show_no_cause(native_dumps, tmp_path):
    diagnosis = analyzed(in_files(tmp_path / "stacks", native_dumps["eu-stack"][:2]))
    assert outcome(diagnosis) == ("unknown", None, None)


def test_python_stacks(tmp_path):
    with hung_job(OPENMPI4, "parted.py") as (job, ranks):
        folders = [
            in_files(tmp_path / name, dumps_of(ranks, (PY_SPY, "dump", *options, "--pid")))
            for name, options in {"plain": (), "native": ("-n",), "locals": ("-l",)}.items()
        ]
        for rank in ranks:
            rank.send_signal(signal.SIGUSR1)
        files = sorted(job.folder.glob("faulthandler-*"))
        wait_until(lambda: all("<module>" in file.read_text() for file in files), "the dumps")
        diagnoses = [analyzed(*files), *map(analyzed, folders)]
    for diagnosis in diagnoses:
        assert outcome(diagnosis)[::2] == ("stalled", "2")
        assert line_of(diagnosis, 2) == marked_line("parted.py", "odd")


def test_gfortrans_backtraces(tmp_path):
    with job_ended_by_sigquit(MPICH4, "parted.f90", "-g") as job:
        diagnosis = analyzed(*job.folder.glob("*/stderr"))
    assert outcome(diagnosis)[::2] == ("stalled", "2")
    assert line_of(diagnosis, 2) == marked_line("parted.f90", "odd")


def test_open_mpis_backtrace_of_a_crash():
    settings = {"OMPI_MCA_orte_tag_output": "1"}
    with mpi_job(OPENMPI4, "parted.c", "crash", environment=settings, ready=0) as job:
        wait_until(lambda: job.process.poll() is not None, job.output)
        assert outcome(analyzed(job.folder / "job.log")) == ("failed", "rank-crashed", "2")


def test_the_output_of_a_job_that_ended_well_shows_nothing():
    with mpi_job(OPENMPI4, "parted.c", ranks=2, ready=0) as job:
        wait_until(lambda: job.process.poll() is not None, job.output)
        diagnosis = analyzed(job.folder / "job.log")
    assert (diagnosis["verdict"], causes(diagnosis)) == ("unknown", [])


def test_strace_shows_the_call_that_never_returned(tmp_path):
    require_tools("strace")
    script = "import socket; s = socket.create_server(('127.0.0.1', 0)); "
    script += "c = socket.create_connection(s.getsockname()); print('ready', flush=True); c.recv(1)"
    trace = tmp_path / "trace-rank0.txt"
    with local_job(["strace", "-f", "-tt", "-o", trace, sys.executable, "-c", script], ready=1):
        wait_until(lambda: "recvfrom(" in trace.read_text()[-200:], "the call")
        diagnosis = analyzed(trace)
    assert diagnosis["groups"][0]["doing"] == "recvfrom"
    assert "127.0.0.1" in diagnosis["groups"][0]["waiting_for"]
