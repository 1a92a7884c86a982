"""Clusters that bar SSH, have no scheduler, hide the install, use containers or deny ptrace."""

import shlex
from pathlib import Path

import pytest

from hangscope.bundle.read import read_bundle
from support.lab import on_login_node
from support.mpis import INTEL_NEW, MPICH4, OPENMPI4, OPENMPI5
from support.nodes import another_cpu, sshd_stopped
from support.tools import HANGSCOPE, diagnosis_of, marked_line, outcome

HUNG = ("hung", "root-stuck-in-gather", "0")
TWO_NODES = ("--nodelist=node[1-2]", "--nodes=2", "--ntasks=2")


def hang():
    return [*OPENMPI4.command("guard_cases.c"), "hang"]


def job_of(lab, *words, launcher=("srun", "--mpi=pmix")):
    script = shlex.join(map(str, [*launcher, *words]))
    return lab.job(script, *TWO_NODES, environment=OPENMPI4.environment, ready=2)


def test_srun_is_chosen_where_ssh_is_barred_and_doctor_says_so(lab):
    with job_of(lab, *hang()) as job, sshd_stopped(lab, "node2"):
        chosen, forced = lab.attach(job), lab.attach(job, "--transport=ssh")
        checks = diagnosis_of(lab.hangscope("doctor", "--json", "--check"))["checks"]
    assert (outcome(chosen), chosen["gaps"]) == (HUNG, [])
    assert forced["gaps"][0]["hosts"] == "node2"
    assert [(check["topic"], check["status"]) for check in checks] == [
        ("scheduler", "ok"),
        ("transport", "note"),
        ("transport", "ok"),
        ("install", "ok"),
        ("ptrace", "ok"),
    ]
    assert checks[1]["what"].startswith("ssh does not reach node2")


def test_srun_reaches_all_nodes_in_one_step_and_ranks_behind_allow_attach(lab):
    with job_of(lab, HANGSCOPE, "allow-attach", "--", *hang()) as job:
        assert outcome(lab.attach(job, "--transport=srun")) == HUNG
        step = lab.user("srun", f"--jobid={job}", "--overlap", "printenv", "SLURM_STEP_ID")
    assert set(step.stdout.split()) == {"2"}


@pytest.mark.parametrize("mpi", [OPENMPI4, OPENMPI5, MPICH4, INTEL_NEW], ids=lambda mpi: mpi.name)
def test_a_pid_is_followed_to_its_remote_ranks(lab, mpi):
    settings = [f"{name}={value}" for name, value in mpi.environment.items()]
    placement = (
        ["--map-by", "node", "--host"] if mpi.vendor == "Open MPI" else ["-ppn", "1", "-hosts"]
    )
    launcher = [mpi.mpiexec, "-n", "2", *placement, "node1,node2"]
    with on_login_node(lab, "env", *settings, *launcher, *mpi.command("extra_gather.c")) as pid:
        diagnosis = lab.attach("--pid", pid)
    assert (outcome(diagnosis), diagnosis["gaps"]) == (HUNG, [])
    assert [rank["host"] for rank in diagnosis["ranks"]] == ["node1", "node2"]


def test_the_pid_of_an_srun_is_followed_to_its_step(lab):
    with on_login_node(lab, "srun", "--mpi=pmix", "-N2", *hang()) as pid:
        assert outcome(lab.attach("--pid", pid)) == HUNG


def test_a_node_with_another_cpu_still_shows_a_disk_wait(lab):
    program = OPENMPI4.command("guard_cases.c")
    with job_of(lab, *program, "disk") as job, another_cpu(lab, "node2"):
        diagnosis = lab.attach(job, "--transport=srun")
    assert outcome(diagnosis) == ("stalled", "uninterruptible-wait", "1")
    (gap,) = diagnosis["gaps"]
    assert gap["hosts"] == "node2" and "its CPU is riscv64, and this install is for" in gap["what"]
    assert "on a machine with the node's CPU" in gap["remedy"]
    nodes = read_bundle(Path(diagnosis["bundle"])).nodes
    (rank,) = (p for p in nodes[1].processes if p.role == "rank")
    assert rank.threads[0].state == "D"
    assert "/home/hpcuser/data" in [file.target for file in rank.files]
    assert any(file.tcp and file.tcp.state == "ESTABLISHED" for file in rank.files)


def test_a_healthy_job_seen_only_by_the_shell_is_not_called_stuck(lab):
    with (
        job_of(lab, *OPENMPI4.command("guard_cases.c"), "communicate", "600") as job,
        another_cpu(lab, "node1"),
        another_cpu(lab, "node2"),
    ):
        diagnosis = lab.attach(job)
        doctor = lab.hangscope("doctor", job, "--check")
    assert diagnosis["verdict"] in ("unknown", "progressing") and len(diagnosis["ranks"]) == 2
    assert doctor.returncode == 1 and "install" in doctor.stdout


@pytest.mark.parametrize("program", ["extra_gather.c", "extra_gather.py"])
def test_ranks_in_containers_get_full_stacks(lab, program):
    """The program and the MPI library exist only inside, where each rank has pid 1."""
    *interpreter, path = OPENMPI4.command(program)
    inside = (
        f"mount -t tmpfs none /mnt && cp {path} /mnt && cp -L {OPENMPI4.library} /mnt && "
        "export LD_LIBRARY_PATH=/mnt MPI4PY_LIBMPI=/mnt/libmpi.so.40 && "
        "exec setpriv --inh-caps=-all --ambient-caps=-all "
        f"{' '.join(interpreter)} /mnt/{Path(path).name}"
    )
    container = "unshare --map-current-user --keep-caps --pid --kill-child --mount-proc sh -c"
    with job_of(lab, *container.split(), inside, launcher=[OPENMPI4.mpiexec]) as job:
        diagnosis = lab.attach(job)
    assert (outcome(diagnosis), diagnosis["gaps"]) == (HUNG, [])
    root = diagnosis["ranks"][0]
    assert root["location"]["line"] == marked_line(program, "gather")
    assert root["call"]["members"] == "0-1" and root["pid"] != 1


def test_a_rank_that_denies_ptrace_is_diagnosed_from_what_is_left(lab):
    program = [*OPENMPI4.command("guard_cases.c"), "untraceable"]
    again = ["--", "nice", "srun", "--mpi=pmix", "-N2", *program]
    with job_of(lab, *program) as job:
        diagnosis = lab.attach(job)
        guarded = lab.hangscope("run", "--stall=1", "--window=0.5", "--timeout=6", "--kill", *again)
    assert diagnosis["verdict"] != "hung", "a rank that hides is not gone"
    assert "because --timeout has passed" in guarded.stderr
    assert any("allow-attach" in gap["remedy"] for gap in diagnosis["gaps"]), diagnosis["gaps"]
