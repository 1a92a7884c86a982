"""Real gloo jobs on the CPU build of PyTorch."""

import pytest

from hangscope import load_bundle
from support.blanking import overclaims, readable_fields
from support.tools import causes, finding, marked_line, outcome, require_x86
from support.training import PYTHON, await_stillness, training_job, training_script


def line(mark):
    return f"training.py:{marked_line('training.py', mark)}"


# The verdict, the signature, the culprits, and a part of the evidence.
CASES = {
    "extra_async": ("hung", "collective-mismatch", "1", f"dist.broadcast at {line('extra')}"),
    "group_order": ("hung", "collective-cycle", "0-1", "collective 2 of stats (ranks 0-1)"),
    "mesh": ("hung", "collective-cycle", "2", "of mesh_tp (ranks 2-3)"),
    "fsdp": ("hung", "collective-mismatch", "0", "rank 0 issued dist.all_gather"),
    "uneven_batches": ("hung", "collective-mismatch", "0", "rank 0 issued dist.all_reduce"),
    "lone_evaluation": ("hung", "collective-mismatch", "0", "rank 0 issued dist.broadcast"),
    "receive_ring": ("hung", "wait-cycle", "0-2", "tag 7 from rank 2"),
    "pipeline": ("hung", "message-never-sent", "0-1", "from rank 0"),
    "data_loader": ("stalled", "loader-worker-stuck", "1", line("worker")),
    "dead_producer": ("hung", "producer-gone", "1", "ValueError: corrupt sample"),
    "failed_exit": ("hung", "exit-blocked", "1", line("raise")),
}


def diagnosis_of(*arguments, running=0, window="0.5", **options):
    require_x86()
    with training_job(*arguments, **options) as job:
        if running is not None:
            await_stillness(job, running)
        return job.attach(window=window)


@pytest.mark.parametrize("case", CASES)
def test_hang(case):
    diagnosis = diagnosis_of(case, ranks=4 if case == "mesh" else 3)
    assert outcome(diagnosis) == CASES[case][:3]
    assert causes(diagnosis) == [CASES[case][1]]
    assert diagnosis["gaps"] == []
    first, calls = diagnosis["findings"][0], [rank["call"] for rank in diagnosis["ranks"]]
    assert CASES[case][3] in "\n".join(first["evidence"])
    if case == "group_order":
        read = [(call["communicator"], call["members"], call["size"]) for call in calls[:2]]
        assert read == [("grads", "0-1", 16), ("stats", "0-1", 16)]
        assert first["victims"] == "2"
        capture = load_bundle(diagnosis["bundle"])
        answers = [path for path in readable_fields(capture) if {"torch", "torch_call"} & set(path)]
        assert list(overclaims(capture, answers)) == []
    if case == "lone_evaluation":
        assert "model.module" in " ".join(first["advice"])
    if case == "uneven_batches":
        assert "model.join()" in " ".join(first["advice"])


@pytest.mark.parametrize("start", ["torchrun", "spawn"])
def test_ranks_are_found_whatever_starts_them(start):
    diagnosis = diagnosis_of("mismatch", start=start)
    assert outcome(diagnosis) == ("hung", "collective-mismatch", "1")
    call, location = diagnosis["ranks"][0]["call"], diagnosis["ranks"][0]["location"]
    assert (call["name"], call["members"], call["sequence"]) == ("dist.all_reduce", "0-2", 2)
    assert f"{location['file']}:{location['line']}" == line("all_reduce")


def test_a_rank_that_runs_python_is_found_too():
    diagnosis = diagnosis_of("busy_rank", running=1)
    assert outcome(diagnosis) == ("stalled", "straggler", "1")


def test_a_slow_worker_is_a_straggler():
    diagnosis = diagnosis_of("data_loader", "fixed")
    assert outcome(diagnosis) == ("stalled", "straggler", "1")
    assert "slow DataLoader" in diagnosis["summary"]


def test_a_thread_that_is_yet_to_issue_the_collective_is_a_way_out():
    assert diagnosis_of("background_save")["verdict"] == "stalled"


@pytest.mark.parametrize("case", ["group_order", "uneven_batches", "receive_ring", "dead_producer"])
def test_near_miss(case):
    diagnosis = diagnosis_of(case, "fixed", running=None)
    assert outcome(diagnosis) == ("progressing", None, None)
    assert [rank["rank"] for rank in diagnosis["ranks"]] == [0, 1, 2]


def test_without_a_recorder_the_groups_still_count():
    diagnosis = diagnosis_of("group_order", environment={"TORCH_FR_BUFFER_SIZE": "0"})
    assert outcome(diagnosis)[::2] == ("hung", "0-1")


LAB_SETTINGS = {"MASTER_ADDR": "node1", "MASTER_PORT": "29500", "OMP_NUM_THREADS": "1"}


def test_ranks_that_tasks_of_srun_start(lab):
    settings = LAB_SETTINGS | {"START": "fork", "RANKS": "2"}
    script = f"srun {PYTHON} {training_script()} group_order"
    with lab.job(script, "--nodes=2", environment=settings, ready=4) as job:
        diagnosis = lab.attach(job)
    assert outcome(diagnosis) == ("hung", "collective-cycle", "0-1")
    assert [rank["host"] for rank in diagnosis["ranks"]] == ["node1", "node1", "node2", "node2"]


def test_incomplete_rendezvous_under_srun(lab):
    settings = LAB_SETTINGS | {"WORLD_SIZE": "3"}
    script = f"srun {PYTHON} {training_script()} rendezvous"
    with lab.job(script, "--nodes=2", environment=settings, ready=2) as job:
        # A rank says that it is ready before it has reached the store.
        attaches = (lab.attach(job) for _ in range(5))
        diagnosis = next(found for found in attaches if found["verdict"] != "progressing")
    assert outcome(diagnosis) == ("stalled", "rendezvous-incomplete", "2")
    assert "2 of 3" in finding(diagnosis, "rendezvous-incomplete")["evidence"][0]


@pytest.mark.parametrize(
    ("case", "mark"),
    [("lone_async_save", "async_save"), ("async_save_awaited_later", "started_save")],
)
def test_work_on_a_thread_of_torch_is_shown_at_the_line_that_started_it(case, mark):
    diagnosis = diagnosis_of(case)
    assert outcome(diagnosis) == ("hung", "collective-mismatch", "0")
    assert diagnosis["groups"][0]["where"] == line(mark)
