"""The same evidence gives the same answer, however it was packed. The stacks are simulated."""

import gzip
import os
import shutil
import tarfile
import zipfile

import pytest

from hangscope import HangscopeError
from hangscope.attachment import analyze_files
from support.pasting import PREFIXES, answer_of, behind, diagnosis_of_text, wrapped
from support.tools import TESTS

MISMATCH = ("stalled", "collective-mismatch", "1")
BAR = "\r 41%|####      | 41/100 [00:12<00:17,  3.4it/s]"
STARTUP = (TESTS / "data/logs/startup.log").read_text()


def stack(rank):
    call = "Bcast" if rank == 1 else "Barrier"
    return (
        f"#0  0x00007f0000002000 in PMPI_{call} () from /lib/libmpi.so.40\n"
        f"#1  0x0000550000004000 in main () at tide.c:{20 + (rank == 1)}\n"
    )


def dump(rank):
    place = (
        "/usr/lib/python3.11/queue.py"
        if rank == 1
        else "/srv/torch/distributed/distributed_c10d.py"
    )
    return [
        "Thread 0x00007f00000012c0 (most recent call first):",
        f'  File "{place}", line 171 in {"get" if rank == 1 else "all_reduce"}',
        f'  File "/srv/app/fit.py", line {12 if rank == 1 else 20} in <module>',
    ]


@pytest.mark.parametrize("path", sorted(TESTS.glob("data/pasted/*.txt")), ids=lambda p: p.name)
def test_stacks_behind_any_prefix_or_wrapped(tmp_path, path):
    text = path.read_text()
    forms = {prefix: behind(prefix, text) for prefix in PREFIXES}
    if not path.name.startswith("strace"):
        forms |= {width: wrapped(text, width) for width in (80, 97)}
    expected = answer_of(diagnosis_of_text(tmp_path, text))
    answers = {form: answer_of(diagnosis_of_text(tmp_path, forms[form])) for form in forms}
    assert {form: answer for form, answer in answers.items() if answer != expected} == {}


@pytest.mark.parametrize(
    ("prefix", "culprits"),
    [
        ("(Worker pid=410{}, ip=192.0.2.7) ", ""),
        ("Mar 04 05:06:07 birch3 python[410{}]: ", ""),
        ("[pod/tune-{}/pytorch] ", ""),
        ("192.0.2.{}: ", ""),
        ("[1,mpirank:{},algo-1]<stderr>:", "1"),
        ("05:06:07 | rank={} | ", "1"),
    ],
)
def test_a_prefix_keeps_interleaved_processes_apart(tmp_path, prefix, culprits):
    lines = (prefix.format(r) + dump(r)[at] + "\n" for at in range(3) for r in range(3))
    diagnosis = diagnosis_of_text(tmp_path, "".join(lines))
    assert answer_of(diagnosis) == ("stalled", "straggler", culprits)
    assert "stood apart at fit.py:12" in diagnosis.summary


@pytest.mark.parametrize(
    "before",
    [f"1: {BAR * 3}", f"1: {BAR}\r{' ' * 50}\r", f"0: {BAR}1: ", "0: \rEpoch 3 [==>  ] (41)1: "],
)
def test_a_progress_bar_before_the_culprits_dump(tmp_path, before):
    text = "".join(f"{rank}: {line}\n" for rank in range(3) for line in dump(rank))
    text = text.replace("1: Thread", f"{before}Thread")
    assert answer_of(diagnosis_of_text(tmp_path, text)) == ("stalled", "straggler", "1")


def test_stacks_quoted_with_escaped_line_ends(tmp_path):
    text = "".join(f"Rank {rank}:\n{stack(rank)}" for rank in range(3))
    assert answer_of(diagnosis_of_text(tmp_path, f"error: the worker said {text!r}\n")) == MISMATCH


def test_stacks_that_were_not_read_are_mentioned(tmp_path):
    text = "".join(f"frame #{n}: 0x00007fff20 libsystem`poll + 10\n" for n in range(4))
    assert "4 lines that look like stacks" in diagnosis_of_text(tmp_path, text).gaps[0].what


@pytest.mark.parametrize(
    "prose",
    [
        "It hangs here.\nlscpu says:\nAMD EPYC 7302\n",
        "Hardware\nAMD EPYC 7302\nWhat can we try?\n",
        "The run never finishes.\n",
        "```\nAny idea?\nSam\n",
        "The table with Rank Pid Node name is never printed, and the job has to be killed.\n",
        "^C[mpiexec@n1] Sending Ctrl-C\nI see Load tuning file as the last line.\nThanks\n",
        "srun: got SIGCONT\n"
        "slurmstepd-node1: error: *** STEP 41.0 ON node1 CANCELLED AT 2026-12-29T22:01:08 ***\n"
        "slurmstepd-node1: error: *** JOB 41 ON node1 CANCELLED AT 2026-12-29T22:01:08 ***\n",
    ],
)
def test_prose_is_not_log(tmp_path, prose):
    good = STARTUP + "[0] MPI startup(): Rank Pid Node name\nHello world: rank 0 of 2\n"
    text = f"On two Xeons:\n{good}\nWith an EPYC:\n{STARTUP}\n{prose}"
    assert answer_of(diagnosis_of_text(tmp_path, text)) == (
        "stalled",
        "startup-before-rank-table",
        "",
    )


@pytest.mark.parametrize("output", ["Hello world, I am 0 of 2", "Reading the mesh from the file"])
def test_a_programs_output_is_not_prose(tmp_path, output):
    assert diagnosis_of_text(tmp_path, f"{STARTUP}{output}\n").verdict == "unknown"


@pytest.fixture
def logs(tmp_path):
    (tmp_path / "logs").mkdir()
    for rank in range(3):
        (tmp_path / f"logs/tide.{rank}.out.gz").write_bytes(gzip.compress(stack(rank).encode()))
    return tmp_path / "logs"


def packed(folder, form):
    outer = folder.with_name(f"{folder.name}-in-{form}")
    outer.mkdir()
    shutil.make_archive(outer / "packed", form, folder.parent, folder.name)
    return outer


@pytest.mark.parametrize("form", ["tar", "gztar", "xztar", "zip"])
def test_archives(logs, form):
    folder = packed(logs, form)
    for path in (folder, *folder.iterdir(), packed(folder, "zip"), packed(folder, "gztar")):
        assert answer_of(analyze_files([path]).diagnosis) == MISMATCH


def test_an_archive_that_is_cut_short_gives_what_it_has(logs):
    (logs / "z.log").write_text("step\n" * 20_000)
    (archive,) = packed(logs, "tar").iterdir()
    os.truncate(archive, 50_000)
    diagnosis = analyze_files([archive]).diagnosis
    assert answer_of(diagnosis) == MISMATCH
    assert "not read to its end" in diagnosis.gaps[0].what


def test_archives_past_the_limits_are_refused(logs, tmp_path):
    for _ in range(4):
        logs = packed(logs, "zip")
    with pytest.raises(HangscopeError, match="inside 3 other archives"):
        analyze_files([logs])
    member = tarfile.TarInfo("job.log")
    member.size = 5 << 30
    (tmp_path / "vast.tar").write_bytes(member.tobuf() + bytes(1024))
    with pytest.raises(HangscopeError, match="unpacks to over 4 GiB"):
        analyze_files([tmp_path / "vast.tar"])


def test_a_member_that_is_damaged_costs_only_itself(logs, tmp_path):
    with zipfile.ZipFile(tmp_path / "logs.zip", "w") as archive:
        archive.writestr("a.gz", b"\x1f\x8b broken")
        for path in logs.iterdir():
            archive.write(path, path.name)
    assert answer_of(analyze_files([tmp_path / "logs.zip"]).diagnosis) == MISMATCH


def test_a_dump_that_is_repeated_is_kept_once(tmp_path):
    (tmp_path / "job.log").write_text(f"ranks 0-255:\n{stack(0)}Rank 1:\n{stack(1)}" * 500)
    result = analyze_files([tmp_path / "job.log"])
    assert answer_of(result.diagnosis) == MISMATCH
    assert sum(len(node.processes) for node in result.capture.nodes) == 256
