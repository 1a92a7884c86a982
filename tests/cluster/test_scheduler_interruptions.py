"""Jobs that Slurm has suspended or is ending, and an attach from inside a job."""

import json

from support.mpis import MPICH4
from support.tools import HANGSCOPE, causes, outcome, wait_until

ATTACH = f"{HANGSCOPE} attach $SLURM_JOB_ID --json --window 0.5 -o /tmp"


def saved_diagnosis(path):
    wait_until(lambda: path.exists() and path.read_text().endswith("\n"), f"{path.name}")
    return json.loads(path.read_text())


def test_a_suspended_job(lab):
    (program,) = MPICH4.command("extra_gather.c")
    with lab.job(f"srun --mpi=pmi2 {program}", "-N1", "-n2", "-wnode1", ready=2) as job:
        assert lab.root("login", "scontrol", "suspend", job).returncode == 0
        stopped = ("pgrep", "--runstates=T", "-x", "extra_gather")
        pid = wait_until(lambda: lab.root("node1", *stopped).stdout.split(), "the stop")[0]
        by_id = lab.attach(job, window="0.5")
        by_pid = lab.user("ssh", "node1", f"{HANGSCOPE} attach --pid {pid} --window 0.5").stdout
        lab.root("login", "scontrol", "resume", job)
    assert (by_id["verdict"], causes(by_id)) == ("stalled", ["job-suspended"])
    assert "Slurm has suspended the job" in by_pid
    assert "kill -CONT" not in by_pid + json.dumps(by_id)


def test_an_attach_from_the_epilog_of_a_node(lab):
    epilog = lab.folder / "home/epilog"
    epilog.write_text(f"{ATTACH} >/home/epilog.json; rm /home/epilog")
    try:
        with lab.job("echo ready", "-N1", ready=1):
            diagnosis = saved_diagnosis(lab.folder / "home/epilog.json")
    finally:
        epilog.unlink(missing_ok=True)
    assert outcome(diagnosis) == ("unknown", "job-completing", "")


def test_an_attach_from_inside_a_job_does_not_take_itself_for_the_job(lab):
    with lab.job(f"srun true; {ATTACH} >inside.json; true", "-N1"):
        diagnosis = saved_diagnosis(lab.home / "inside.json")
    assert diagnosis["verdict"] in ("stalled", "unknown")
