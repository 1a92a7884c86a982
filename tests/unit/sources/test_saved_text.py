"""Diagnosis of pasted text. tests/data/pasted/README.md says which of its files are real."""

import bz2
import gzip
import json
import lzma
import os
import pickle
import re
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hangscope.analysis.diagnose import diagnose_capture
from hangscope.analysis.rules.signatures import BUILT_IN, load_folders, log_phrases
from hangscope.attachment import analyze_files
from hangscope.errors import HangscopeError
from hangscope.sources.files import capture_files
from hangscope.sources.text.blocks import Search
from support.tools import TESTS

PASTED = TESTS / "data/pasted"
SIGNATURES = load_folders([BUILT_IN])
EXPECTED = {
    "gdb-different-collectives.txt": ("stalled", "collective-mismatch", "2"),
    "py-spy-empty-queue.txt": ("stalled", "producer-gone", "1"),
    "faulthandler-empty-queue.txt": ("stalled", "straggler", "1"),
    "strace-launcher-x11-port.txt": ("stalled", "display-probe", ""),
    "forrtl-time-limit.txt": ("stalled", "root-stuck-in-gather", "0"),
    "nccl-different-ops.txt": ("stalled", "collective-mismatch", "5"),
    "slurm-step-never-starts.txt": ("stalled", "launcher-stuck", ""),
}
FILLER = "step 1 of many, residual 0.001\n" * 20_000
FORMS = {
    "clean": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "indented": lambda text: textwrap.indent(text, "    ").encode(),
    "quoted": lambda text: textwrap.indent(text, "> ", lambda _: True).encode(),
    "colours": lambda text: re.sub(r"(?m)^(.+)$", "\x1b[33m\\1\x1b[0m", text).encode(),
    "in an issue": lambda text: f"It hangs.\n\n```text\n{text}\n```\n\nAny idea?\n".encode(),
    "long": lambda text: (FILLER + text).encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
}
TIMEOUT = (
    "[rank{0}]:[E ProcessGroupNCCL.cpp:616] [Rank {0}] Watchdog caught collective operation "
    "timeout: WorkNCCL(SeqNum={1}, OpType=ALLREDUCE, NumelIn={2}, NumelOut={2}, "
    "Timeout(ms)=600000) ran for 600080 milliseconds before timing out.\n"
)
MESSAGES = {
    "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T10:00:00 DUE TO TIME LIMIT ***": (
        "time-limit"
    ),
    "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T10:00:00 DUE TO NODE FAILURE, SEE "
    "SLURMCTLD LOG FOR DETAILS ***": "node-failure",
    "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0. Some of the step tasks have been "
    "OOM Killed.": "rank-missing",
    "Abort(5) on node 3 (rank 3 in comm 0): Fatal error in PMPI_Bcast: Invalid root": (
        "fatal-mpi-error"
    ),
    "WARNING: Open MPI failed to TCP connect to a peer MPI process.  This": "connect-blocked",
    "[n1][[1,1],0][btl_tcp_endpoint.c:626] received unexpected process identifier [[1,1],3]": (
        "duplicate-address"
    ),
    "ada@n2's password: ": "launcher-stuck",
    "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 1800000ms for recv "
    "operation to complete": "gloo-timeout",
    "DistStoreError: Timed out after 901 seconds waiting for clients. 3/4 clients joined.": (
        "rendezvous-incomplete"
    ),
}


def diagnosed(*paths):
    capture = capture_files(paths, Search(log_phrases(SIGNATURES), {}))
    return diagnose_capture(capture, SIGNATURES)


def answer(tmp_path, data):
    (tmp_path / "job.log").write_bytes(data)
    return outcome(diagnosed(tmp_path / "job.log"))


def outcome(diagnosis):
    first = diagnosis.findings[0] if diagnosis.findings else None
    return diagnosis.verdict, first and first.signature, first and first.culprits


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", EXPECTED)
def test_every_form_gives_the_same(tmp_path, name, form):
    assert answer(tmp_path, FORMS[form]((PASTED / name).read_text())) == EXPECTED[name]


@pytest.mark.parametrize("name", EXPECTED)
def test_one_sample_proves_nothing(name):
    diagnosis = diagnosed(PASTED / name)
    assert diagnosis.findings[0].confidence in ("low", "medium")
    assert "hangscope attach" in diagnosis.gaps[-1].remedy


@pytest.mark.parametrize("message", MESSAGES, ids=MESSAGES.values())
def test_common_messages(tmp_path, message):
    assert answer(tmp_path, f"step 1\n{message}\n".encode())[1] == MESSAGES[message]


@pytest.mark.parametrize(
    "text",
    [
        "srun: Job 7 step creation temporarily disabled, retrying\nsrun: Step created for job 7\n",
        "ada@n2's password: \nstep 1\nstep 2\n",
    ],
)
def test_a_wait_that_ended_is_no_cause(tmp_path, text):
    assert answer(tmp_path, text.encode()) == ("unknown", None, None)


@pytest.mark.parametrize(
    ("lines", "culprits"),
    [
        ([(rank, 40, 8) for rank in range(8) if rank != 3], "3"),
        ([(rank, 40, 16 if rank == 6 else 8) for rank in range(8)], "6"),
        ([(rank, 40, 8) for rank in range(8)], ""),
        ([(7, 40, 8)], ""),
    ],
    ids=["one is silent", "sizes differ", "all agree", "one line was pasted"],
)
def test_the_watchdogs_lines_are_compared(tmp_path, lines, culprits):
    verdict, signature, blamed = answer(
        tmp_path, "".join(TIMEOUT.format(*n) for n in lines).encode()
    )
    assert (verdict in ("stalled", "failed"), bool(signature), blamed) == (True, True, culprits)


@pytest.mark.parametrize(
    ("death", "expected"),
    [
        ("task 2: Segmentation fault", ("failed", "rank-crashed", "2")),
        ("tasks 4-5,7: Bus error (core dumped)", ("failed", "rank-crashed", "4-5,7")),
        ("task 2: Terminated", ("unknown", None, None)),
    ],
)
def test_srun_names_a_crash_whose_backtrace_was_lost(tmp_path, death, expected):
    text = f"2: ready\nsrun: error: node3: {death}\nsrun: error: node1: task 0: Terminated\n"
    assert answer(tmp_path, text.encode()) == expected


def simulated_stack(*functions):
    lines = (f"#{at}  0x00007f0000001000 in {name}" for at, name in enumerate(functions))
    return "\n".join(lines) + "\n"


def in_mpi(*functions):
    return simulated_stack(*(f"{name} () from /opt/libmpi.so.40" for name in functions))


BARRIER, BCAST = in_mpi("opal_progress", "PMPI_Barrier"), in_mpi("opal_progress", "PMPI_Bcast")


@pytest.mark.parametrize(
    "others", ["ranks 1 to 3", "Ranks 1, 2 and 3 are here", "All other processes in Barrier"]
)
def test_headings_as_people_write_them(tmp_path, others):
    text = f"### Rank 0\n\nStack trace:\n{BCAST}\n{others}\n{BARRIER}"
    assert answer(tmp_path, text.encode()) == ("stalled", "collective-mismatch", "0")


def test_a_line_of_the_programs_is_no_heading(tmp_path):
    (tmp_path / "job.log").write_text(f"rank 3 wrote its checkpoint\n{BCAST}")
    diagnosis = diagnosed(tmp_path / "job.log")
    assert (diagnosis.verdict, diagnosis.ranks) == ("unknown", [])
    assert "is in MPI_Bcast" in diagnosis.summary


def test_stacks_that_end_inside_the_library(tmp_path):
    odd = in_mpi("opal_progress", "ompi_coll_base_bcast_intra_generic")
    rest = in_mpi("MPIC_Wait", "MPIR_Allreduce_intra_auto")
    text = f"rank 0\n{odd}...\nranks 1-3\n{rest}..."
    assert answer(tmp_path, text.encode()) == ("stalled", "collective-mismatch", "0")


def test_a_signal_handler_that_is_blocked(tmp_path):
    handler = simulated_stack("__lll_lock_wait () from /lib/libc.so.6", "on_signal () at a.c:5")
    rest = "#2  <signal handler called>\n#3  0x0000000000401000 in main () at a.c:50\n"
    text = f"rank 0\n{handler}{rest}\nranks 1-3\n{BARRIER}"
    assert answer(tmp_path, text.encode()) == ("stalled", "crash-handler-stuck", "0")


def simulated_dump(operation, sequence=1, is_finished=False):
    entry = {
        "record_id": 0,
        "pg_id": 0,
        "process_group": ["0", "default_pg"],
        "collective_seq_id": sequence,
        "p2p_seq_id": 0,
        "is_p2p": False,
        "profiling_name": f"nccl:{operation}",
        "input_sizes": [[8]],
        "input_dtypes": ["Float"],
        "state": "completed" if is_finished else "scheduled",
        "retired": is_finished,
    }
    groups = {"0": {"name": "0", "desc": "default_pg", "ranks": "[0, 1, 2]"}}
    return {"version": "2.10", "pg_config": groups, "entries": [entry]}


@pytest.mark.parametrize("encode", [pickle.dumps, lambda dump: json.dumps(dump).encode()])
def test_recorder_dumps(tmp_path, encode):
    for rank, operation in enumerate(["all_reduce", "broadcast", "all_reduce"]):
        (tmp_path / f"nccl_trace_rank_{rank}").write_bytes(encode(simulated_dump(operation)))
    assert outcome(diagnosed(tmp_path)) == ("stalled", "collective-mismatch", "1")


@pytest.mark.parametrize("has_dump", [True, False])
def test_a_rank_that_never_issued_the_collective(tmp_path, has_dump):
    for rank in (0, 2):
        (tmp_path / f"trace_{rank}").write_bytes(pickle.dumps(simulated_dump("all_reduce", 2)))
    if has_dump:
        (tmp_path / "trace_1").write_bytes(pickle.dumps(simulated_dump("all_reduce", 1, True)))
    assert outcome(diagnosed(tmp_path)) == ("stalled", "straggler", "1")


def test_a_pickle_is_never_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "trace_0").write_bytes(pickle.dumps({"version": "2", "entries": [Payload()]}))
    assert "not read as a Flight Recorder dump" in diagnosed(tmp_path / "trace_0").gaps[0].what
    assert not (tmp_path / "ran").exists()


def test_a_compressed_log_that_is_cut_short_gives_what_it_has(tmp_path):
    text = (PASTED / "gdb-different-collectives.txt").read_text() + FILLER * 3
    (tmp_path / "job.log.gz").write_bytes(gzip.compress(text.encode())[:-50])
    diagnosis = diagnosed(tmp_path / "job.log.gz")
    assert outcome(diagnosis) == EXPECTED["gdb-different-collectives.txt"]
    assert "not read to its end" in diagnosis.gaps[0].what


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(HangscopeError, match="holds no log"):
        diagnosed(tmp_path)


def test_an_expression_that_backtracks_for_ever_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("hangscope.analysis.rules.patterns.MAX_SECONDS", 0.2)
    rule = "[[when]]\nfact = 'waiting'\nstack = '(.*\\w+)*(.*\\w+)*\\d{40}'"
    (tmp_path / "slow.toml").write_text(f"title = 't'\ncause = 'c'\n{rule}")
    with pytest.raises(HangscopeError, match=r"slow\.toml takes too long"):
        analyze_files([TESTS / "data/format-1.zip"], [tmp_path])


LINES = sorted({line for name in EXPECTED for line in (PASTED / name).read_text().splitlines()})
DAMAGED_LINES = st.builds(
    lambda line, cut, junk, rest: line[:cut] + junk + line[cut + rest :],
    st.sampled_from(LINES),
    st.integers(0, 120),
    st.sampled_from(["", "", "\n", "(", ")", "9" * 30, "-1", "\u0663", "rank 1", "\x00", "["]),
    st.sampled_from([0, 1, 5, 500]),
)


@settings(max_examples=150)
@given(st.lists(st.sampled_from(LINES) | DAMAGED_LINES, max_size=60))
def test_no_text_breaks_a_parser_or_is_called_hung(tmp_path_factory, lines):
    folder = tmp_path_factory.getbasetemp()
    assert answer(folder, "\n".join(lines).encode())[0] in ("stalled", "failed", "unknown")


def test_nobody_is_told_to_attach_again_to_a_job_that_has_ended():
    (finding,) = diagnosed(PASTED / "faulthandler-empty-queue.txt").findings
    assert (finding.signature, finding.experiment) == ("straggler", None)
