"""`run` and `watch` on a real Slurm cluster."""

import contextlib
import re
import shlex
import subprocess
from types import SimpleNamespace

import pytest

from support.lab import USER_ID, launch
from support.mpis import OPENMPI4
from support.nodes import sshd_stopped
from support.tools import HANGSCOPE, REPOSITORY, diagnosis_of, hangscope, outcome, wait_until

HUNG = ("hung", "root-stuck-in-gather", "0")
EAGER = f"{HANGSCOPE} run --stall 2s --window 0.5 --kill --"
TWO_NODES = ("--nodes=2", "--ntasks=2")
YIELDING = OPENMPI4.environment | {"OMPI_MCA_mpi_yield_when_idle": "1"}


def srun(program, *arguments):
    return shlex.join(["srun", "--mpi=pmix", *OPENMPI4.command(program), *map(str, arguments)])


def bundles(lab, job):
    return sorted(lab.home.glob(f"hangscope-{job}-*.zip"))


def diagnosis_left_by(lab, job):
    (bundle,) = wait_until(lambda: bundles(lab, job), lambda: lab.output(job), seconds=120)
    return diagnosis_of(hangscope("analyze", bundle, "--json"))


def recipe(holding):
    text = (REPOSITORY / "docs/automatic-capture.md").read_text()
    (script,) = (b for b in re.findall(r"```bash\n(.*?)```", text, re.DOTALL) if holding in b)
    return script


def ranks_on(lab, node):
    return lab.root(node, "pgrep", "--runstates=R,S,D,T", "-x", "guard_cases").stdout.split()


class TestAtTheTimeLimit:
    """Slurm's shortest limit is a minute, so these jobs share one. Node 3 has no sshd."""

    @pytest.fixture(scope="class")
    @staticmethod
    def jobs(lab):
        # Each step is a scheduling group of its own, against which `nice` does nothing. Eight
        # ranks would spin on equal terms with collectors that have only a few seconds.
        renice = "[ ! -e /proc/$$/autogroup ] || until echo 15 >/proc/$$/autogroup; do :; done"
        humble = lab.write("humble.sh", f'#!/bin/sh\n{{ {renice}; }} 2>/dev/null\nexec "$@"\n')
        hang = srun("guard_cases.c", "hang").replace("pmix ", f"pmix {humble} ", 1)
        guard = f"{HANGSCOPE} run --"
        eager = f"{HANGSCOPE} run --stall 5s --kill --"
        signalled = recipe("--signal").replace("srun ./app", hang)
        scripts = {
            "extended": (f"{guard} sleep 600", "--nodelist=node2"),
            "plain": (f"{guard} {hang}", "--nodelist=node[1-2]"),
            "barred": (f"{guard} {hang}", "--nodelist=node[2-3]", "--export=NONE"),
            "signalled": (signalled, "--nodelist=node[1-2]", "--signal=B:USR1@15"),
            "unprepared": (hang, "--nodelist=node[1,3]"),
            "healthy": (f"{eager} {srun('guard_cases.c', 'compute', 16)}; echo status $?", "-t9"),
        }
        settings = YIELDING | {"PATH": f"{HANGSCOPE.rpartition('/')[0]}:/usr/bin"}
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(sshd_stopped(lab, "node3"))
            ids = {}
            for name, (script, *options) in scripts.items():
                if name == "barred":
                    script = script.replace("srun ", "/usr/bin/srun ")
                ranks = 0 if name == "extended" else 2
                options = ["--time=1", *(TWO_NODES if ranks else ()), *options]
                job = lab.job(script, *options, environment=settings, ready=ranks)
                ids[name] = cleanup.enter_context(job)
            lab.root("login", "scontrol", "update", f"JobId={ids['extended']}", "TimeLimit=60")
            site = recipe("setpriv").replace("/opt/hangscope/bin/hangscope", HANGSCOPE)
            only_one = site.replace("squeue ", f"squeue -j {ids['unprepared']} ")
            for _ in range(2):
                assert lab.root("login", lab.write("site.sh", only_one)).returncode == 0
            yield SimpleNamespace(**ids)
            lab.user("scancel", "--signal=KILL", "--full", *ids.values())

    @pytest.mark.parametrize("name", ["plain", "barred", "signalled", "unprepared"])
    def test_a_hung_job_leaves_a_bundle_unattended(self, lab, jobs, name):
        job = getattr(jobs, name)
        diagnosis = diagnosis_left_by(lab, job)
        assert outcome(diagnosis) == HUNG
        assert [rank["location"]["file"] for rank in diagnosis["ranks"]] == ["guard_cases.c"] * 2
        assert diagnosis["gaps"] == []
        assert bundles(lab, job)[0].stat().st_uid == USER_ID

    def test_a_healthy_silent_job_runs_to_its_end(self, lab, jobs):
        lab.await_output(jobs.healthy, "status")
        assert lab.output(jobs.healthy).split() == ["ready"] * 2 + ["finished"] * 2 + [
            "status",
            "0",
        ]
        assert not bundles(lab, jobs.healthy)

    def test_an_extension_is_followed(self, lab, jobs):
        lab.await_output(jobs.plain, "reaches its time limit")
        assert (lab.output(jobs.extended), bundles(lab, jobs.extended)) == ("", [])


def test_kill_ends_its_own_launch_and_not_the_one_beside_it(lab):
    script = (
        "srun --overlap sh -c 'until [ -e beside ]; do sleep 0.2; done; echo survived' &\n"
        f"SLURM_OVERLAP=1 {EAGER} {launch(OPENMPI4, 'guard_cases.c', 'hang', ranks=2)}\n"
        "echo status $?; touch beside; wait"
    )
    with lab.job(script, "--nodelist=node[1-2]", *TWO_NODES, environment=YIELDING) as job:
        lab.await_output(job, "status 124")
        assert ranks_on(lab, "node1") == ranks_on(lab, "node2") == []
        lab.await_output(job, "survived", 2)
    assert outcome(diagnosis_left_by(lab, job)) == HUNG


def test_run_follows_an_srun_that_asks_for_its_own_job(lab):
    command = srun("guard_cases.c", "hang").replace("srun", "nice srun -N2 --time=2")
    done = lab.user(*shlex.split(f"{EAGER} {command}"))
    assert done.returncode == 124, done.stderr
    assert "2 ranks on node[1-2]" in done.stderr and "root-stuck-in-gather" in done.stderr


def test_run_ends_remote_ranks_that_their_launcher_has_lost(lab):
    ranks = f"-n 2 --host node1,node2 {shlex.join(OPENMPI4.command('guard_cases.c'))} hang"
    stop_daemon = shlex.join(["ssh", "node2", "kill -STOP $(pgrep -x orted)"])
    guard = [HANGSCOPE, "run", "--timeout=4s", "--window=0.5", "--kill", f"--on-hang={stop_daemon}"]
    done = lab.user(*guard, "--", "nice", OPENMPI4.mpiexec, *ranks.split())
    assert done.returncode == 124, done.stderr
    assert "--on-hang failed" not in done.stderr
    assert ranks_on(lab, "node1") == ranks_on(lab, "node2") == []


def test_watch_waits_for_a_queued_job_and_ends_it_once_hung(lab):
    script = srun("guard_cases.c", "hang")
    with lab.job(script, "--hold", *TWO_NODES, environment=YIELDING) as job:
        watch = lab.command(HANGSCOPE, "watch", job, "--stall=2s", "--window=0.5", "--kill")
        with subprocess.Popen(watch, env=lab.environment, stderr=subprocess.PIPE) as watching:
            first_line = watching.stderr.readline()
            lab.user("scontrol", "release", job)
            report = watching.stderr.read()
        assert (watching.returncode, b"PENDING" in first_line) == (124, True), report
        assert "RUNNING" not in lab.user("squeue", "-h", "-j", job, "-o", "%T").stdout
    assert outcome(diagnosis_left_by(lab, job)) == HUNG


def test_watch_ends_with_the_job_and_reads_its_failure(lab):
    failure = "Fatal Python error: init_sys_streams: <stdin> is a directory, cannot continue"
    with lab.job(f"sleep 2; echo '{failure}'; exit 1") as job:
        done = lab.hangscope("watch", job)
    assert done.returncode == 0
    assert "stdin-closed" in done.stderr
