"""Ranks that lack the scheduler's variables, and processes that have them but are not the job's."""

import contextlib
import shlex
import subprocess
from pathlib import Path

import pytest

from hangscope.bundle.read import read_bundle
from support.lab import on_login_node
from support.mpis import INTEL_NEW, MPICH4, OPENMPI4
from support.tools import HANGSCOPE, HOME, outcome, require, wait_until

HUNG = ("hung", "root-stuck-in-gather", "0")
APPTAINER = HOME / "apptainer/bin/apptainer"


def processes_of(diagnosis):
    return [p for node in read_bundle(Path(diagnosis["bundle"])).nodes for p in node.processes]


def over_ssh(hosts, *arguments):
    """An Open MPI that knows no scheduler. It launches by a chain, each daemon the next."""
    options = "--mca plm rsh --mca ras ^slurm --mca routed_radix 1 --host"
    return shlex.join([str(OPENMPI4.mpiexec), *options.split(), hosts, *arguments])


def test_ranks_started_over_ssh_are_found_and_another_launch_is_left_out(lab):
    script = over_ssh("node1,node2,node3", *OPENMPI4.command("extra_gather.c"))
    settings = [f"{name}={value}" for name, value in OPENMPI4.environment.items()]
    other = over_ssh("node2:2", "sh", "-c", "echo ready; exec sleep 600")
    with (
        on_login_node(lab, "env", *settings, *shlex.split(other)),
        lab.job(script, "-N3", environment=OPENMPI4.environment, ready=3) as job,
    ):
        diagnosis = lab.attach(job)
    assert (outcome(diagnosis), diagnosis["gaps"]) == (HUNG, [])
    assert [rank["host"] for rank in diagnosis["ranks"]] == ["node1", "node2", "node3"]
    assert "sleep" not in [process.name for process in processes_of(diagnosis)]


def test_intel_daemons_that_report_to_other_daemons_are_found(lab):
    """Intel's launcher branches at 16 nodes. Here it does so at one."""
    settings = INTEL_NEW.environment | {
        "I_MPI_HYDRA_BRANCH_COUNT": "1",
        "I_MPI_HYDRA_HOST_FILE": lab.write("intel-hosts", "node1\nnode2\nnode3\n"),
    }
    launcher = [INTEL_NEW.mpiexec, "-n", "3", "-ppn", "1", *INTEL_NEW.command("extra_gather.c")]
    words = ["env", *(f"{name}={value}" for name, value in settings.items()), *launcher]
    with on_login_node(lab, *words, ready=3) as pid:
        diagnosis = lab.attach("--pid", pid)
    assert (outcome(diagnosis), diagnosis["gaps"]) == (HUNG, [])
    assert [rank["host"] for rank in diagnosis["ranks"]] == ["node1", "node2", "node3"]


@pytest.fixture
def contained(lab):
    """A script that runs its arguments under Apptainer, with only the variables of PMI."""
    require(APPTAINER.exists(), "Apptainer")
    make = "mkdir -p image/{usr,etc,opt,proc,sys,dev,tmp,home,var/tmp} && cd image && "
    make += "touch etc/{passwd,group} && ln -sf usr/{bin,lib,lib64} ."
    assert lab.user("bash", "-c", make).returncode == 0
    passed = " ".join(f"--env {name}=${name}" for name in ("PMI_FD", "PMI_RANK", "PMI_SIZE"))
    binds = f"--bind /usr,/etc/alternatives,{HOME}"
    line = f'{APPTAINER} -s exec --userns --cleanenv {passed} {binds} /home/hpcuser/image "$@"'
    return lab.write("contained", f"#!/bin/sh\nexec {line}\n")


def test_ranks_under_apptainer_with_a_clean_environment(lab, contained):
    (program,) = MPICH4.command("extra_gather.c")
    step = ["srun", "--mpi=pmi2", "-N2", contained, program]
    with lab.job(shlex.join(step), "-N2", ready=2) as job:
        whole, of_step = lab.attach(job), lab.attach(f"{job}.0")
    assert (outcome(whole), whole["gaps"], outcome(of_step)) == (HUNG, [], HUNG)
    assert whole["ranks"][0]["location"]["function"] == "main"

    guard = shlex.join([HANGSCOPE, "run", "--stall=1", "--window=0.5", "--", *step])
    with lab.job(guard, "-N2", ready=2) as job:
        lab.await_output(job, "root-stuck-in-gather")


@contextlib.contextmanager
def adopted_login(lab, node, job, command):
    """pam_slurm_adopt gives a session the job's id. An sshd of the test's own stands in for it."""
    server = f"/usr/sbin/sshd -p 2222 -o PidFile=/run/adopt.pid -o 'SetEnv SLURM_JOB_ID={job}'"
    assert lab.root(node, "sh", "-c", server).returncode == 0
    login = lab.command("ssh", "-tt", "-p2222", f"-oHostKeyAlias={node}", node, command)
    try:
        wait_until(lambda: ":2222" in lab.root(node, "ss", "-Hltn").stdout, "the adopting sshd")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(login, env=lab.environment, **pipes) as session:
            try:
                assert session.stdout.readline().strip() == job.encode()
                yield
            finally:
                session.communicate(b"\x03")
    finally:
        lab.root(node, "sh", "-c", "kill $(cat /run/adopt.pid)")


def test_an_adopted_login_is_no_part_of_the_job(lab):
    watching = "echo $SLURM_JOB_ID; while sleep 0.2; do :; done"
    with (
        lab.job("srun sh -c 'echo ready; read line </dev/ptmx'", "-wnode1", ready=1) as job,
        adopted_login(lab, "node1", job, watching),
    ):
        diagnosis = lab.attach(job)
    assert diagnosis["verdict"] != "progressing"
    assert not [p for p in processes_of(diagnosis) if "while" in " ".join(p.command)]


def test_traffic_in_a_network_namespace_of_the_ranks_own_is_counted(lab):
    script = "ip link set lo up && exec " + shlex.join(
        [
            *("setpriv", "--inh-caps=-all", "--ambient-caps=-all", str(OPENMPI4.mpiexec)),
            *("--mca", "btl", "tcp,self", "--mca", "btl_tcp_if_include", "lo", "-n", "2"),
            *OPENMPI4.command("guard_cases.c"),
            *("communicate", "600"),
        ]
    )
    settings = [f"{name}={value}" for name, value in OPENMPI4.environment.items()]
    private = ["unshare", "--map-current-user", "--keep-caps", "--net", "sh", "-c", script]
    with on_login_node(lab, "env", *settings, *private) as pid:
        diagnosis = lab.attach("--pid", pid)
    assert (diagnosis["verdict"], diagnosis["gaps"]) == ("progressing", [])
    for rank in (p for p in processes_of(diagnosis) if p.role == "rank"):
        assert any(file.tcp and file.tcp.moved for file in rank.files)
