"""Which of a container's processes are the job. The processes are simulated."""

from hangscope.model.proctext import parse_stat
from hangscope.model.selection import Candidate, select
from hangscope.model.wire import Selector

POD = {"RANK": "1", "WORLD_SIZE": "2"}


def process(pid, parent, name, variables=POD, **fields):
    stat = parse_stat(f"{pid} ({name}) S {parent}" + f" {pid}" * 50)
    return Candidate(pid, stat, {}, [name], dict(variables), **fields)


def selected(*processes):
    found = select({p.pid: p for p in processes}, "pod", Selector(whole_container=True))
    return sorted(candidate.pid for candidate in found)


def test_a_visitors_shell_is_no_rank():
    job = process(1, 0, "python3"), process(7, 1, "pt_data_worker")
    assert selected(*job, process(20, 0, "bash"), process(21, 20, "top")) == [1, 7]


def test_a_job_that_a_visitor_has_launched_is_found():
    idle, shell = process(1, 0, "sleep", {}), process(20, 0, "bash", {})
    launch = process(21, 20, "torchrun", {}), process(22, 21, "python3")
    assert selected(idle, shell, *launch, process(30, 20, "solver")) == [1, 21, 22, 30]


def test_sidecars_are_left_out_where_a_pod_shares_its_processes():
    pause, sidecar = (process(pid, 0, "python3", in_other_container=True) for pid in (1, 5))
    assert selected(pause, sidecar, process(9, 0, "solver")) == [9]
