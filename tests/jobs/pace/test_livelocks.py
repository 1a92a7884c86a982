"""Loops that go round and get nowhere, and two captures of one job."""

import pytest

from support.jobs import mpi_job
from support.mpis import OPENMPI4
from support.paced_jobs import pace_notes
from support.tools import assert_refused, diagnosis_of, finding, hangscope, marked_line, outcome

TIME_LOOP = f"time_loop.c:{marked_line('time_loop.c', 'time loop')}"


def attach_to(fault, window="2"):
    with mpi_job(OPENMPI4, "time_loop.c", fault, ranks=2) as job:
        return job.attach(window=window)


@pytest.mark.parametrize(("fault", "value"), [("zero_step", "0"), ("tiny_step", "1e-30")])
def test_a_step_that_cannot_advance_the_time(fault, value):
    diagnosis = attach_to(fault)
    assert outcome(diagnosis) == ("stalled", "livelock", "1")
    assert diagnosis["summary"] == f"The loop at {TIME_LOOP} goes round, but t stays at 0.25"
    evidence = finding(diagnosis, "livelock")["evidence"]
    assert f"local_dt is {value} on rank 1, and 0.001 elsewhere" in evidence


def test_a_zero_step_in_python():
    """An interpreter that runs does not answer every time."""
    with mpi_job(OPENMPI4, "paced.py", "zero_step", 1, 2, 100, ranks=2) as job:
        outcomes = (outcome(job.attach(window="3")) for _ in range(8))
        first = next((found for found in outcomes if found[0] != "progressing"), ())
    assert first[:2] == ("stalled", "livelock") and first[2] in ("1", "")


def test_a_residual_that_stands_still_is_only_a_note():
    diagnosis = attach_to("stuck_residual")
    assert (diagnosis["verdict"], pace_notes(diagnosis)) == ("progressing", ["livelock"])
    assert "residual = 0.5" in diagnosis["summary"]


@pytest.mark.parametrize("way", ["long_step", "flag"])
def test_a_test_that_may_stand_still_is_no_livelock(way):
    diagnosis = attach_to(way, window="1")
    assert (diagnosis["verdict"], pace_notes(diagnosis)) == ("progressing", [])


def test_two_captures_give_what_moved_and_how_fast(tmp_path):
    with mpi_job(OPENMPI4, "time_loop.c", "healthy", ranks=2) as job:
        for name in "ab":
            hangscope("attach", "--pid", job.pid, "--window=0.5", "-o", tmp_path / f"{name}.zip")
    first, second = tmp_path / "a.zip", tmp_path / "b.zip"
    diagnosis = diagnosis_of(hangscope("analyze", second, first, "--json"))
    comparison, rate = diagnosis["comparison"], diagnosis["rate"]
    assert diagnosis["bundle"] == str(second) and pace_notes(diagnosis) == []
    assert (comparison["moved_ranks"], comparison["output_bytes"]) == ("0-1", 0)
    step = next(change for change in comparison["changes"] if change["name"] == "step")
    steps = int(step["after"]) - int(step["before"])
    assert (rate["name"], rate["loop"]) == ("step", TIME_LOOP)
    assert rate["per_second"] == pytest.approx(steps / comparison["seconds"], rel=0.35)
    assert f"step {int(rate['value']):,}, at " in hangscope("analyze", first, second).stdout
    assert_refused(hangscope("analyze", first, first), "the same capture")
    assert_refused(hangscope("analyze", first, second, first), "one other bundle")
