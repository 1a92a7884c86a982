"""Hangs of real MPI jobs that ran with the recorder."""

import zipfile

import pytest

from support.dead_jobs import analyzed
from support.jobs import mpi_job
from support.mpis import ALL, INTEL_NEW, MPICH4, MPICH5, MPICH_ABI, OPENMPI4, OPENMPI5
from support.recorder import YIELDING, once_hung, recorded_job, recording
from support.tools import hangscope, marked_line, outcome, require_tools, require_x86, run

FAULTS = "recorder/faults.c"
SKIPPED = ("hung", "collective-skipped", "1")
BINDINGS = {"mpif.h": "-DMPIF", "mpi": "-DMODULE", "mpi_f08": "-DF08"}
PROGRAMS = [(mpi, FAULTS, "-O2") for mpi in (*ALL, MPICH_ABI)]
PROGRAMS += [(mpi, "recorder/extra.py", "") for mpi in (OPENMPI4, OPENMPI5, MPICH5, INTEL_NEW)]
PROGRAMS += [(mpi, "recorder/extra.cpp", "-O2") for mpi in (OPENMPI4, MPICH4)]
PROGRAMS += [
    (mpi, "recorder/extra.f90", flag)
    for mpi in (OPENMPI4, MPICH4, INTEL_NEW)
    for binding, flag in BINDINGS.items()
    if binding not in mpi.lacks
]


def place(mark, program=FAULTS):
    return f"{program.rpartition('/')[2]}:{marked_line(program, mark)}"


def hang(fault, mpi=OPENMPI4, program=FAULTS, flags=("-g",), **options):
    with recorded_job(mpi, program, *fault.split(), flags=flags, **options) as job:
        return once_hung(job)


@pytest.mark.parametrize(
    ("mpi", "program", "flag"),
    PROGRAMS,
    ids=[f"{mpi.name}-{program.rpartition('.')[2]}{flag}" for mpi, program, flag in PROGRAMS],
)
def test_an_old_extra_call_is_found(mpi, program, flag):
    diagnosis = hang("extra", mpi, program, ("-g", flag))
    first, ago = diagnosis["findings"][0], 45 if program == FAULTS else 30
    assert outcome(diagnosis) == SKIPPED and first["confidence"] == "high"
    # Intel MPI can match even the barrier with the last reduction.
    assert first["title"].replace(f" {ago + 1} ", f" {ago} ") == (
        f"Rank 1 made one MPI_Allreduce more than the others, at {place('extra', program)}, "
        f"{ago} collectives before the job stopped"
    )
    assert not any("not recorded" in gap["what"] for gap in diagnosis["gaps"])
    assert diagnosis["ranks"][1]["call"]["members"] == "0-2"


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("skip", f"one MPI_Allreduce fewer than the others, at {place('skip')}, 42 collectives"),
        ("recurring", f"4 calls of MPI_Allreduce more than the others, at {place('extra')}"),
        ("new_communicator", f"more than the others, at {place('extra')}, 45 collectives"),
    ],
    ids=["skip", "recurring", "new_communicator"],
)
def test_other_ways_to_get_out_of_step(fault, words):
    diagnosis = hang(fault)
    assert outcome(diagnosis) == SKIPPED and words in diagnosis["summary"]


def test_cores_hold_the_history(tmp_path):
    require_x86()
    require_tools("gcore")
    with recorded_job(OPENMPI4, FAULTS, "extra") as job:
        once_hung(job)
        for rank in job.family():
            run(["gcore", "-o", tmp_path / "core", rank.pid])
    diagnosis = analyzed(*tmp_path.glob("core.*"))
    assert outcome(diagnosis) == ("stalled", *SKIPPED[1:])
    assert f"at {place('extra')}, 45 collectives" in diagnosis["summary"]


def test_a_profiler_beside_it_changes_nothing():
    profiler = OPENMPI4.command("profiler.c", "-shared", "-fPIC")[0]
    preloaded = {"LD_PRELOAD": f"{profiler}:{recording()['LD_PRELOAD']}"}
    diagnosis = hang("extra", environment=preloaded)
    assert f"at {place('extra')}, 45 collectives" in diagnosis["summary"]


def test_the_history_is_shown_and_survives_sharing(tmp_path):
    diagnosis = hang("extra")
    screen = hangscope("analyze", diagnosis["bundle"]).stdout
    (marked,) = (line for line in screen.splitlines() if line.strip().startswith("* 16"))
    assert place("extra") in marked and "global_sum(3, on)" in screen
    with zipfile.ZipFile(diagnosis["bundle"]) as bundle:
        assert b"first difference</b>" in bundle.read("report.html")
    assert not hangscope("share", diagnosis["bundle"], "-o", tmp_path / "public.zip").returncode
    public = analyzed(tmp_path / "public.zip")
    assert outcome(public) == SKIPPED and "45 collectives" in public["summary"]


def test_the_wildcard_that_took_a_message_is_named():
    diagnosis = hang("wildcard")
    assert outcome(diagnosis) == ("hung", "wrong-peer", "1")
    assert f"the MPI_ANY_SOURCE of MPI_Recv at {place('wildcard')} took" in diagnosis["summary"]


def test_a_missing_message_is_not_put_down_to_lines_that_rightly_differ():
    first = hang("no_send")["findings"][0]
    assert (first["signature"], first["culprits"]) == ("message-never-sent", "1")
    evidence = "\n".join(first["evidence"])
    assert "rank 1 has sent 9 messages with tag 3 to rank 2, which has asked for 10" in evidence
    assert f"tag 3 from rank 1 comes from MPI_Irecv at {place('receive')}" in evidence


def test_a_rank_that_skipped_a_call_is_told_from_one_that_has_not_come():
    diagnosis = hang("halo", flags=("-O2", "-s"))
    assert outcome(diagnosis) == SKIPPED
    assert "before this point in the last round" in " ".join(diagnosis["findings"][0]["evidence"])


def test_of_two_ranks_the_one_that_broke_its_habit_is_named_and_else_recording_is_suggested():
    options = {"ranks": 2, "flags": ("-O1", "-s")}
    diagnosis = hang("skip", **options)
    assert outcome(diagnosis) == SKIPPED and diagnosis["findings"][0]["confidence"] == "medium"
    with mpi_job(OPENMPI4, FAULTS, "skip", environment=YIELDING, **options) as job:
        first = once_hung(job)["findings"][0]
    assert first["tied"] and "hangscope run --record" in first["experiment"]
