"""Telling a job's processes from the user's others, on simulated process tables."""

import pytest

from hangscope.model.capture import Process
from hangscope.model.proctext import Stat
from hangscope.model.roles import assign_roles
from hangscope.model.selection import Candidate, select
from hangscope.model.wire import Daemon, Selector
from hangscope.sources.live.daemons import with_missed_daemons
from hangscope.sources.live.fanout import Peer

SLURM = Selector({"SLURM_JOB_ID": ["7"]})
STEP = "0::/system.slice/slurmstepd.scope/job_{}/step_{}/user/task_0\n"


def process(pid, parent, name, cgroup="", **environment):
    return Candidate(pid, Stat(name, "S", parent, 0, 0, 0), {}, [name], environment, cgroup=cgroup)


def selected(selector, *processes):
    return sorted(c.pid for c in select({c.pid: c for c in processes}, "node1", selector))


@pytest.mark.parametrize(
    ("selector", "cgroup"),
    [
        (SLURM, STEP.format("{}", 0)),
        (SLURM, "4:memory:/slurm/uid_1000/job_{}/step_batch/task_0\n"),
        (
            Selector(SLURM.environment, slurm_sluids={"sEKNKTV3WPV507": "7"}),
            "0::/system.slice/slurmstepd.scope/sEKNKTV3WPV50{}/step_0/user/task_0\n",
        ),
        (Selector({"PBS_JOBID": ["7.head"]}), "0::/pbs_jobs.service/jobid/{}.head\n"),
    ],
)
def test_the_cgroup_names_the_job_of_a_cleared_environment(selector, cgroup):
    ours, theirs = process(2, 1, "app", cgroup.format(7)), process(3, 1, "app", cgroup.format(77))
    assert selected(selector, ours, theirs) == [2]


def test_a_guard_takes_only_the_containers_of_its_own_steps():
    selector = Selector({"SLURM_JOB_ID": ["7"], "MARK": ["1"]}, whole_steps=["7.1"])
    steps = [process(10 + step, 1, "starter", STEP.format(7, step)) for step in range(3)]
    assert selected(selector, *steps) == [11]


def test_a_guard_takes_no_hidden_process_of_another_command():
    selector = Selector({"SLURM_JOB_ID": ["7"], "MARK": ["1"]})
    hidden = [process(10 + at, 1, "suid", STEP.format(7, s)) for at, s in enumerate((0, "batch"))]
    for candidate in hidden:
        candidate.hidden = True
    assert selected(selector, *hidden) == [10]
    assert selected(Selector(selector.environment, whole_steps=["7.1"]), *hidden) == []


def test_of_an_adopted_login_only_what_it_launches_belongs_to_the_job():
    extern = "0::/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_extern/user/task_0\n"
    names = {(2, 1): "tmux", (3, 2): "top", (4, 2): "mpirun", (5, 4): "app"}
    login = [process(*pids, name, extern, SLURM_JOB_ID="7") for pids, name in names.items()]
    assert selected(SLURM, *login) == [4, 5]
    assert selected(SLURM, *login[:2]) == []
    interactive = Selector(SLURM.environment, may_run_in_logins=True)
    assert selected(interactive, *login[:2], process(6, 1, "sshd", extern)) == [2, 3]


def test_the_shell_of_salloc_is_no_adopted_login():
    session = [process(2, 1, "sshd"), process(3, 2, "bash"), process(4, 3, "salloc")]
    assert selected(SLURM, *session, process(5, 4, "bash", SLURM_JOB_ID="7")) == [5]


def test_daemons_are_followed_along_their_connections():
    def peer(host, *daemons):
        return Peer(host, [], [], daemons=list(daemons))

    loopback = ("127.0.0.1:5", "127.0.0.1:6")
    peers = [
        peer("a", Daemon(1, True, [("a:1", "b:2"), loopback]), Daemon(9, False, [("a:8", "b:9")])),
        peer("b", Daemon(2, False, [("b:2", "a:1"), ("b:3", "c:4")])),
        peer("c", Daemon(3, False, [("c:4", "b:3")]), Daemon(8, False, [loopback[::-1]])),
    ]
    assert with_missed_daemons(SLURM, peers).pids == {"b": [2], "c": [3]}
    assert with_missed_daemons(SLURM, peers[::2]) is None


def roles(*candidates):
    processes = [Process(c.pid, c.stat.parent, c.stat.name) for c in candidates]
    assign_roles(processes, {c.pid: c.environment for c in candidates}, lambda _: False)
    return [(p.role, p.rank, p.local_size) for p in processes]


def test_pals_with_pmix_gives_no_world_size():
    rank = process(2, 1, "app", PALS_RANKID="5", PMIX_RANK="5", PALS_LOCAL_SIZE="4", PALS_APID="a")
    assert roles(rank) == [("rank", 5, 4)]


def test_the_broker_of_a_flux_batch_job_is_no_rank():
    broker = process(2, 1, "flux-broker-1", FLUX_TASK_RANK="1", PMI_RANK="1", FLUX_JOB_ID="f1")
    assert roles(broker) == [("launcher", None, None)]
