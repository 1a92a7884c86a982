"""Every way to name a job, and every way that its ranks can be launched."""

import stat
import zipfile
from pathlib import Path

import pytest

from support.lab import launch
from support.mpis import MPICH4, OPENMPI4
from support.tools import HANGSCOPE, assert_refused, diagnosis_of, hangscope, outcome, wait_until

STUCK_ROOT = ("hung", "root-stuck-in-gather", "0")


def gather():
    return OPENMPI4.command("extra_gather.c")[0]


def faults():
    return OPENMPI4.command("faults.c")[0]


def test_wrapped_ranks_under_pmi2(lab):
    (program,) = MPICH4.command("extra_gather.c")
    wrapper = lab.write("wrapper.sh", f"#!/bin/sh\nsleep 600 &\n{program}\necho done\n")
    settings = {"API_TOKEN": "hunter2", "UCX_LOG_LEVEL": "warn"}
    with lab.job(f"srun --mpi=pmi2 {wrapper}", "-N3", "-n4", environment=settings, ready=4) as job:
        diagnosis = lab.attach(job)
    assert outcome(diagnosis) == STUCK_ROOT
    assert [rank["location"]["function"] for rank in diagnosis["ranks"]] == ["main"] * 4
    assert diagnosis["gaps"] == []

    bundle = Path(diagnosis["bundle"])
    assert stat.S_IMODE(bundle.stat().st_mode) == 0o600
    with zipfile.ZipFile(bundle) as archive:
        everything = b"".join(map(archive.read, archive.namelist()))
    assert b"UCX_LOG_LEVEL" in everything and b"hunter2" not in everything
    assert diagnosis_of(hangscope("analyze", bundle, "--json")) == diagnosis


def test_ranks_that_left_finalize_early_under_pmix(lab):
    with lab.job(f"srun --mpi=pmix {gather()}", "-N3", ready=3) as job:
        wait_until(
            lambda: all(
                lab.root(n, "pgrep", "extra_gather").returncode for n in ("node2", "node3")
            ),
            "their exit",
        )
        diagnosis = lab.attach(job)
    assert outcome(diagnosis) == STUCK_ROOT
    assert "ranks 1-2: exited with no error" in diagnosis["gaps"][0]["what"]


def test_one_job_named_in_every_way(lab):
    with lab.job(launch(OPENMPI4, "extra_gather.c"), "-N3", ready=3) as job:
        assert outcome(lab.attach()) == STUCK_ROOT
        assert outcome(lab.attach("--hosts", "node[1-3]")) == STUCK_ROOT
        assert outcome(lab.attach(job, "--transport=paramiko")) == STUCK_ROOT

        part = lab.attach("--hosts", "node[1-2]")
        assert part["verdict"] != "hung" or part["findings"][0]["signature"] != "rank-missing"
        assert "rank 2 of 3: not found" in part["gaps"][0]["what"]

        as_root = lab.root("login", HANGSCOPE, "attach", job, "--json", "-o/tmp", "--transport=ssh")
        assert outcome(diagnosis_of(as_root)) == STUCK_ROOT

        nobody = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
        assert_refused(lab.root("login", *nobody, HANGSCOPE, "attach", job), "belongs to hpcuser")
        assert_refused(lab.hangscope("attach", f"{job}.7"), "no running step 7", f"{job}.0")
        assert_refused(lab.hangscope("attach", job, "-o", "/etc/b.zip"), "Cannot write to /etc")


def test_array_elements_on_one_node_stay_apart(lab):
    case = "$([ $SLURM_ARRAY_TASK_ID = 1 ] && echo collective_mismatch || echo bare_barrier)"
    script = f"srun --mpi=pmix {faults()} {case}"
    with lab.job(script, "--array=1-2", "-n2", "--nodelist=node1", ready=4) as job:
        assert outcome(lab.attach(f"{job}_1")) == ("hung", "collective-mismatch", "1")
        assert outcome(lab.attach(f"{job}_2")) == ("progressing", None, None)
        assert_refused(lab.hangscope("attach", job), "is an array", f"{job}_1")
        assert_refused(lab.hangscope("attach"), "2 running jobs", f"attach {job}_2")


def test_steps_of_one_job_stay_apart(lab):
    step = f"srun --mpi=pmix --overlap -n2 {faults()}"
    first_runs = "until squeue -hs | grep -qF .0; do sleep .1; done"
    script = f"{step} bare_barrier &\n{first_runs}\n{step} collective_mismatch"
    with lab.job(script, "-N1", "-n2", ready=4) as job:
        assert outcome(lab.attach(f"{job}.0")) == ("progressing", None, None)
        whole = lab.attach(job)
    assert outcome(whole) == ("hung", "collective-mismatch", "1")
    assert (len(whole["ranks"]), whole["job"]["step"]) == (2, "1")
    assert f"attach {job}.0" in whole["gaps"][0]["remedy"]


def test_heterogeneous_job(lab):
    (program,) = MPICH4.command("extra_gather.c")
    script = f"srun --mpi=pmi2 {program} : {program}"
    with lab.job(script, "-n1", "-wnode1", ":", "-n2", "-wnode2", ready=3) as job:
        for name in (job, f"{job}+1"):
            diagnosis = lab.attach(name)
            assert outcome(diagnosis) == STUCK_ROOT
            assert [rank["host"] for rank in diagnosis["ranks"]] == ["node1", "node2", "node2"]


def test_duplicate_ranks_are_reported(lab):
    with lab.job("srun env PMI_RANK=0 sh -c 'echo ready; exec sleep 600'", "-N2", ready=2) as job:
        gaps = " ".join(gap["what"] for gap in lab.attach(job, window="0")["gaps"])
    assert "more than one process claims rank 0" in gaps


def test_jobs_that_are_not_running(lab):
    assert_refused(lab.hangscope("attach", "987654"), "knows no job 987654")
    assert_refused(lab.hangscope("attach", "12;reboot"), "not a Slurm job id")
    assert_refused(lab.hangscope("attach"), "no running Slurm job")
    with lab.job("true", "--hold") as job:
        assert_refused(lab.hangscope("attach", job), "has not started")
    with lab.job("true", "--output=/dev/null") as job:
        wait_until(lambda: not lab.user("squeue", "-h").stdout, "the job's end")
        assert_refused(lab.hangscope("attach", job), "has ended", "analyze")


@pytest.fixture
def ssh_config(lab):
    yield lambda text: lab.write(".ssh/config", text, 0o600)
    (lab.home / ".ssh/config").unlink(missing_ok=True)


def test_ssh_settings_are_honoured(lab, ssh_config):
    def refused(*phrases):
        assert_refused(lab.hangscope("attach", job, "--transport=ssh"), "node[1-2]", *phrases)

    with lab.job(launch(OPENMPI4, "extra_gather.c", ranks=2), "-N2", ready=2) as job:
        ssh_config("Host node2\n  ProxyJump node3\n")
        assert outcome(lab.attach(job, "--transport=ssh")) == STUCK_ROOT

        ssh_config("Host node*\n  User nobody\n")
        refused("Permission denied", "ssh NODE true")

        unknown = "GlobalKnownHostsFile /dev/null\nUserKnownHostsFile /dev/null\n"
        ssh_config(unknown)
        refused("Host key verification failed")

        ssh_config(f"{unknown}StrictHostKeyChecking no\n")
        for client in ("paramiko", "system-ssh"):
            assert outcome(lab.attach(job, f"--transport={client}")) == STUCK_ROOT

        wrong = (lab.home / ".ssh/id_ed25519.pub").read_text()
        ssh_config(f"GlobalKnownHostsFile {lab.write('wrong_hosts', f'node* {wrong}')}\n")
        refused("Host key verification failed")


def test_paramiko_uses_the_agent(lab):
    key = lab.home / ".ssh/id_ed25519"
    with lab.job(launch(OPENMPI4, "extra_gather.c", ranks=2), "-N2", ready=2) as job:
        key.rename(lab.home / "hidden")
        try:
            attach = f"ssh-add -q hidden; {HANGSCOPE} attach {job} --json --transport=paramiko"
            assert outcome(diagnosis_of(lab.user("ssh-agent", "sh", "-c", attach))) == STUCK_ROOT
        finally:
            (lab.home / "hidden").rename(key)
