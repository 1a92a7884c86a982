"""Jobs that run, and in which the others wait for one rank."""

import sys

import pytest
from msgspec.structs import replace

import hangscope
from hangscope.model.capture import Frame
from hangscope.model.folding.nodes import fold_node
from hangscope.model.folding.outlines import FoldedNodes
from hangscope.sharing.redaction import redact
from support.jobs import local_job, mpi_job
from support.mpis import OPENMPI4, published
from support.paced_jobs import PacedJob, busy_processes, pace_notes
from support.safety import prefix_for
from support.tools import PROGRAMS, finding, marked_line, require_x86
from support.training import SETTINGS, free_port, training_script


def slow_rank_of(diagnosis):
    assert diagnosis["verdict"] == "progressing"
    note = finding(diagnosis, "slow-rank")
    assert note["note"] and diagnosis["summary"] == note["title"]
    return note["culprits"], "\n".join(note["evidence"])


def test_a_slow_rank_is_named_with_its_line_and_its_variable():
    planted = PacedJob(factor=4, milliseconds=30)
    with planted.start() as job:
        diagnosis = job.attach(window="2")
    culprits, evidence = slow_rank_of(diagnosis)
    assert culprits == "1" and planted.cause in evidence
    assert "cells is 120000 on rank 1, and 30000 elsewhere" in evidence
    first, slow, last = (rank["wait_share"] for rank in diagnosis["ranks"])
    assert slow + 0.3 < min(first, last)
    assert diagnosis["rate"]["name"] == "step" and 0 < diagnosis["rate"]["per_second"] < 10

    capture = hangscope.load_bundle(diagnosis["bundle"])
    folded = replace(capture, nodes=FoldedNodes(map(fold_node, capture.nodes)))
    for copy in (folded, redact(capture).capture):
        assert hangscope.diagnose(copy).summary == diagnosis["summary"]


def test_a_balanced_job_that_sleeps_is_progressing_with_no_note_on_a_crowded_machine():
    with PacedJob().start() as job, busy_processes(2, "nice"):
        diagnosis = job.attach()
    assert (diagnosis["verdict"], pace_notes(diagnosis)) == ("progressing", [])


@pytest.mark.parametrize("work", ["compute", "extra", "write"])
def test_each_kind_of_slow_work(work):
    planted = PacedJob(work, "halo", factor=5, milliseconds=4, ranks=2, flags=("-g", "-O2"))
    with planted.start() as job:
        culprits, evidence = slow_rank_of(job.attach(window="3"))
    assert culprits == "1" and planted.cause in evidence


@pytest.mark.parametrize("work", ["sleep", "extra"])
def test_a_slow_rank_without_perf_events(work):
    require_x86()
    with PacedJob(work, factor=5, milliseconds=4, ranks=2).start() as job:
        culprits, evidence = slow_rank_of(job.attach(window="3", prefix=prefix_for(False)))
    assert culprits == "1" and "without perf events" in evidence


def test_a_master_that_waits_for_its_workers_gets_no_note():
    with PacedJob(exchange="farm", ranks=4).start() as job:
        assert pace_notes(job.attach(window="2")) == []


def test_a_slow_rank_of_mpi4py():
    with mpi_job(OPENMPI4, "paced.py", "mpi", 2, 4, 30) as job:
        culprits, evidence = slow_rank_of(job.attach(window="3"))
    assert culprits == "2"
    assert f"asleep in augment, paced.py:{marked_line('paced.py', 'augment')}" in evidence


@pytest.mark.parametrize(("kind", "line"), [("ddp", "augment"), ("loader", "next batch")])
def test_a_slow_rank_of_torch(kind, line):
    training_script()
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = [*launcher, published(PROGRAMS / "paced.py"), kind, 1, 4, 30]
    with local_job(command, SETTINGS, ready=2) as job:
        culprits, evidence = slow_rank_of(job.attach(window="3"))
    assert culprits == "1" and f"paced.py:{marked_line('paced.py', line)}" in evidence


def test_a_hung_job_is_not_profiled():
    with mpi_job(OPENMPI4, "faults.c", "recv_cycle") as job:
        diagnosis = job.attach()
    (node,) = hangscope.load_bundle(diagnosis["bundle"]).nodes
    assert not any(process.threads[0].profile for process in node.processes)


def test_a_call_is_not_put_down_to_a_library_that_the_rank_was_in_at_another_moment():
    """The capture is real. The Python stack and the thread's movement are simulated."""
    with mpi_job(OPENMPI4, "extra_gather.py") as job:
        capture = hangscope.load_bundle(job.attach(window="0.3")["bundle"])
    (node,) = capture.nodes
    thread = next(process for process in node.processes if process.rank == 0).threads[0]
    in_numpy = Frame("sort", "/opt/lib/python3.11/site-packages/numpy/core/fromnumeric.py", 1017)
    node.stacks.append((in_numpy, *node.stacks[thread.python_stack]))
    thread.python_stack = len(node.stacks) - 1

    def libraries():
        return {group.via for group in hangscope.diagnose(capture).groups} - {None}

    assert libraries() == {"numpy.sort"}
    thread.changes, thread.stayed_in_call = 1, False
    assert libraries() == set()
