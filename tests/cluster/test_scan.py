"""Scans of the lab's jobs, and the recipes of docs/scan.md."""

import contextlib
import os
import re
import stat
import time

from support.lab import running_lab
from support.mpis import MPICH4, build
from support.tools import (
    HANGSCOPE,
    REPOSITORY,
    assert_refused,
    diagnosis_of,
    require,
    require_tools,
    wait_until,
)

OTHER_ID = 4343
AS_OTHER = ("setpriv", "--reuid", OTHER_ID, "--regid", OTHER_ID, "--clear-groups")
AS_OTHER += ("env", "-C", "/home/other", "HOME=/home/other")
TALKATIVE = "while sleep 1; do echo alive; done &"


@contextlib.contextmanager
def job_of_other(lab, script, *options, ready):
    """A job of a second user, who has no SSH key."""
    home = lab.folder / "home/other"
    if not home.exists():
        home.mkdir(0o700)
        os.chown(home, OTHER_ID, OTHER_ID)
        for name, entry in (
            ("passwd", f"*:{OTHER_ID}:{OTHER_ID}::/home/other:/bin/sh"),
            ("group", f"x:{OTHER_ID}:"),
        ):
            with (lab.folder / "etc" / name).open("a") as file:
                file.write(f"other:{entry}\n")
    done = lab.root("login", *AS_OTHER, "sbatch", "--parsable", *options, "--wrap", script)
    assert done.returncode == 0, done.stderr
    job, output = done.stdout.strip(), home / f"slurm-{done.stdout.strip()}.out"
    try:
        wait_until(lambda: output.exists() and output.read_text().count("ready") >= ready, script)
        yield job
    finally:
        lab.root("login", "scancel", "--signal=KILL", "--full", job)
        lab.root("login", "scancel", job)
        wait_until(lambda: not lab.user("squeue", "-h", "-j", job).stdout, "the job's end")


def srun(program, *arguments):
    (path,) = MPICH4.command(program)
    return f"nice srun --mpi=pmi2 {path} {' '.join(map(str, arguments))}"


def lines_of(done):
    return {job["id"]: job for job in diagnosis_of(done)["jobs"]}


def test_root_sees_all_jobs_and_a_user_only_their_own(lab):
    healthy = f"{TALKATIVE}\n{srun('paced.c', 'sleep allreduce 0 1 50')}"
    with (
        lab.job(healthy, "-N1", "-n2", ready=2) as well,
        job_of_other(lab, srun("extra_gather.c"), "-N1", "-n2", "-Jsecret", ready=2) as hung,
    ):
        # Ages are whole seconds, so the job must have stood still for one.
        silent_from = time.time()
        wait_until(lambda: time.time() - silent_from > 2, "the job's last output to age")
        options = ("scan", "--window=0.5", "--json")
        everyone = lab.root("login", HANGSCOPE, *options, "--prometheus", "/home/scan.prom")
        own = lab.hangscope("scan", "--partition", "debug")
        assert_refused(lab.hangscope("scan", "--user", "other"), "Only root")
    lines = lines_of(everyone)
    assert list(lines) == [hung, well]
    assert [lines[hung][key] for key in ("user", "verdict", "signature", "captured")] == [
        *("other", "hung", "root-stuck-in-gather", True)
    ]
    assert 0 < lines[hung]["since_seconds"] <= lines[hung]["elapsed_seconds"]
    assert (lines[well]["verdict"], lines[well]["captured"]) == ("progressing", False)
    assert re.search(rf"^{well} +hpcuser +progressing", own.stdout, re.MULTILINE)
    assert "1 job in" in own.stdout and "other" not in own.stdout + own.stderr

    metrics = lab.folder / "home/scan.prom"
    labels = f'job_id="{hung}",user="other",verdict="hung",signature="root-stuck-in-gather"'
    assert f"hangscope_job_verdict{{{labels}}} 1\n" in metrics.read_text()
    assert "secret" not in metrics.read_text() and not metrics.stat().st_mode & stat.S_IRWXO


def test_ten_mixed_jobs_of_two_users(lab):
    two = ("-N1", "-n2")
    sleepy = srun("paced.c", "sleep allreduce 0 1 100")
    ours = [
        (srun("extra_gather.c"), ("-N2", "-n2", "-wnode[1-2]"), 2, "hung", "root-stuck-in-gather"),
        (srun("time_loop.c", "zero_step"), (*two, "-wnode1"), 2, "stalled", "livelock"),
        (f"{TALKATIVE}\n{sleepy}", (*two, "-wnode1"), 2, "progressing", None),
        ("echo ready; sleep 900", ("-wnode1",), 1, "stalled", None),
        (sleepy, (*two, "-wnode2"), 2, "progressing", None),
        ("echo ready; sleep 900", ("-wnode3",), 1, "unknown", None),
    ]
    serial = build("serial.c", "gcc", "-g")
    theirs = [
        (srun("faults.c", "recv_cycle"), ("-n3", "-wnode2"), 3, "hung", "recv-cycle"),
        (f"nice {serial}", ("-n2", "-wnode1"), 1, "progressing", None),
        (f"{TALKATIVE} {sleepy}", (*two, "-wnode2"), 2, "progressing", None),
        ("echo ready; sleep 900", ("-wnode3",), 1, "unknown", None),
    ]
    with contextlib.ExitStack() as stack:
        expected = {}
        for script, options, ready, *answer in ours:
            expected[stack.enter_context(lab.job(script, *options, ready=ready))] = answer
        for script, options, ready, *answer in theirs:
            expected[stack.enter_context(job_of_other(lab, script, *options, ready=ready))] = answer
        with lab.firewall("node3", "ip protocol tcp"):
            done = lab.root("login", HANGSCOPE, "scan", "--json", "--at-once=4", timeout=320)
    lines = lines_of(done)
    assert {job: [line["verdict"], line["signature"]] for job, line in lines.items()} == expected
    assert [line["verdict"] for line in lines.values()][:4] == ["hung"] * 2 + ["stalled"] * 2


def test_a_job_that_uses_one_of_its_cpus(lab):
    with lab.job(build("serial.c", "gcc", "-g"), "-N1", "-c8", ready=1) as job:
        lab.await_output(job, "five seconds")
        diagnosis = lab.attach(job)
    assert diagnosis["summary"] == "The job uses 1 CPU of the 8 that it was given"
    assert (diagnosis["job"]["user"], diagnosis["job"]["cpus"]) == ("hpcuser", 8)


def test_one_slow_node(lab):
    """Every rank of one node takes longer, with the same code and the same variables."""
    with lab.job(
        srun("slow_node.c", "node2"), "-N2", "-n4", "-wnode[1-2]", "--ntasks-per-node=2", ready=4
    ) as job:
        diagnosis = lab.attach(job, window="3")
    assert diagnosis["summary"].endswith("for ranks 2-3, which are all the ranks on node2")


def recipe(setting):
    blocks = re.findall(r"```bash\n(.*?)```", (REPOSITORY / "docs/scan.md").read_text(), re.DOTALL)
    (script,) = (block for block in blocks if f"# {setting}=" in block)
    return script.replace("/opt/hangscope/bin/hangscope", HANGSCOPE)


def test_the_recipe_for_the_epilog(lab):
    epilog = lab.folder / "home/epilog"
    epilog.write_text(f"exec {lab.write('hangscope-epilog', recipe('Epilog'))}")
    try:
        with lab.job("echo ready", "-N1", ready=1) as well:
            wait_until(lambda: not lab.user("squeue", "-h", "-j", well).stdout, "its end")
        crash = "echo 'srun: error: node1: task 1: Segmentation fault'"
        with lab.job(f"{crash}; echo ready", "-N2", "-J", "$(touch x) y", ready=1) as crashed:
            wait_until(lambda: not lab.user("squeue", "-h", "-j", crashed).stdout, "its end")
    finally:
        epilog.unlink()
    report = lab.home / f"slurm-{crashed}.out.hangscope"
    assert "rank-crashed" in report.read_text() and report.stat().st_uid == lab.home.stat().st_uid
    assert not (lab.home / f"slurm-{well}.out.hangscope").exists()


def test_the_recipe_for_an_unkillable_step():
    require_tools("mkfs.ext4", "fsfreeze")
    require(os.path.exists("/dev/loop-control"), "loop devices")
    settings = "UnkillableStepProgram=/home/hpcuser/unkillable\nUnkillableStepTimeout=10"
    with running_lab(nodes=1, MC_CONF=settings) as lab:
        lab.write("unkillable", recipe("UnkillableStepProgram"))
        mount = "cd /tmp && mkdir data && mkfs.ext4 -q disk 4M && mount -o loop disk data"
        assert not lab.root(
            "node1", "sh", "-c", f"{mount} && chmod 777 data && fsfreeze -f data"
        ).returncode

        def report():
            return lab.root("node1", "sh", "-c", "cat /var/spool/hangscope/*.txt").stdout

        try:
            job = lab.user(
                "sbatch", "--parsable", "--wrap", "srun touch /tmp/data/x"
            ).stdout.strip()
            wait_until(lambda: lab.root("node1", "pgrep", "-r", "D", "touch").stdout, "the wait")
            lab.user("scancel", job)
            wait_until(lambda: "Bundle" in report(), report, seconds=150)
            text = report()
        finally:
            lab.root("node1", "fsfreeze", "-u", "/tmp/data")
    assert "uninterruptible-wait" in text and "/tmp/data" in text
