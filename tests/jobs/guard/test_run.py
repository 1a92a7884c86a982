"""Real MPI jobs on this machine under `hangscope run`."""

import contextlib
import shlex

import pytest

from hangscope import load_bundle
from hangscope.guard.ending import is_alive
from support.endless_jobs import EndlessJob
from support.jobs import local_job
from support.mpis import MPICH4, OPENMPI4, without_syscall
from support.tools import HANGSCOPE, diagnosis_of, hangscope, outcome, wait_until

EAGER = ("--stall=1s", "--window=0.5", "--kill")
PYTHON_FAILURE = "Fatal Python error: init_sys_streams: <stdin> is a directory, cannot continue"


@contextlib.contextmanager
def guarded(options, *case, mpi=OPENMPI4, prefix=(), **more):
    launch = [mpi.mpiexec, "-n", 2, *mpi.command("guard_cases.c"), *case]
    command = [*prefix, HANGSCOPE, "run", *options, "--", *launch]
    with local_job(command, mpi.environment, ready=2, **more) as job:
        yield job


def guarded_script(script):
    launch = shlex.join(map(str, [MPICH4.mpiexec, "-n", 2, *MPICH4.command("heartbeat.c")]))
    return local_job([HANGSCOPE, "run", *EAGER, "--", "bash", "-c", script.format(launch)], ready=2)


def bundles(job):
    return sorted(job.folder.glob("*.zip"))


def outcome_in(bundle):
    return outcome(diagnosis_of(hangscope("analyze", bundle, "--json")))


def test_a_hang_with_heartbeats_is_reported_and_ended(tmp_path):
    hook = f'cd {tmp_path}; cat >note; echo "$HANGSCOPE_VERDICT $HANGSCOPE_BUNDLE" >facts'
    with guarded([*EAGER, "--on-hang", hook], "hang", 1, mpi=MPICH4, cwd=tmp_path) as job:
        ranks = job.named("guard_cases")
        assert job.process.wait(90) == 124, job.output()
        (bundle,) = bundles(job)  # beside the output, not in the working directory
        assert outcome_in(bundle) == ("hung", "root-stuck-in-gather", "0")
        assert "heartbeat" in job.output() and "root-stuck-in-gather" in job.output()
        assert len(ranks) == 2
        assert not any(map(is_alive, ranks))
    assert (tmp_path / "facts").read_text() == f"hung {bundle}\n"
    assert "root-stuck-in-gather" in (tmp_path / "note").read_text()


def test_a_hung_job_whose_thread_still_writes_a_file_is_not_ended():
    with guarded(EAGER, "hang_while_saving") as job:
        wait_until(lambda: "left to run: rank" in job.output(), job.output)
        assert "is HUNG" in job.output() and job.process.poll() is None


@pytest.mark.parametrize(
    ("script", "objection"),
    [
        ("timeout 600 {}; true", "which started it, may end it"),
        ("{} & sleep 600; kill $!", "may end it once sleep"),
    ],
)
def test_a_launch_that_its_script_could_end_is_left_to_it(script, objection):
    with guarded_script(script) as job:
        wait_until(lambda: "left to run" in job.output(), job.output)
        assert objection in job.output() and job.process.poll() is None


def test_a_loop_that_keeps_a_log_does_not_save_a_hung_job():
    with guarded_script("while sleep 1; do date >>memory.log; done & {}") as job:
        assert job.process.wait(120) == 124, job.output()


def test_kill_stalled_ends_an_endless_wait_and_saves_a_bundle():
    guard = [HANGSCOPE, "run", "--window=0.3", "--kill-stalled=2s", "--"]
    with EndlessJob("endless.c", "file_to_come").start(guard) as job:
        assert job.process.wait(90) == 124, job.output()
        assert outcome_in(*bundles(job)) == ("stalled", "polling-file", "0")


def test_kill_stalled_leaves_a_job_that_works():
    with guarded(["--window=0.3", "--kill-stalled=1s"], "compute", 6) as job:
        assert job.process.wait(90) == 0, job.output()


@pytest.mark.parametrize(("case", "stall"), [("compute", "1s"), ("uneven", "2s")])
def test_a_quiet_healthy_job_is_left_alone(case, stall):
    with guarded([*EAGER, f"--stall={stall}"], case, 8) as job:
        assert job.process.wait(90) == 0
        assert job.output().split() == ["ready"] * 2 + ["finished"] * 2
        assert not bundles(job)


def test_a_stalled_job_gets_one_bundle_and_is_ended_only_at_the_timeout():
    with guarded([*EAGER, "--timeout=14s"], "nap", 600) as job:
        assert job.process.wait(90) == 124
        (bundle,) = bundles(job)
        assert outcome_in(bundle) == ("stalled", "straggler", "0")
        assert "ending the job, because --timeout has passed" in job.output()


def test_a_timeout_alone_ends_nothing():
    with guarded(["--timeout=2s", "--window=0.5"], "communicate", 7) as job:
        assert job.process.wait(90) == 0
        assert outcome_in(*bundles(job))[0] == "progressing"


@pytest.mark.parametrize(("options", "has_source"), [([], True), (["--no-source"], False)])
def test_source_and_variables_can_be_left_out(options, has_source):
    with guarded([*options, "--timeout=4s", "--window=0.2", "--kill"], "nap", 600) as job:
        assert job.process.wait(90) == 124
        (node,) = load_bundle(*bundles(job)).nodes
        assert bool(node.scopes) == has_source


def test_a_job_that_ignores_sigterm_is_ended_too():
    script = 'trap "" TERM; setsid sleep 600 & echo ready; wait'
    command = [HANGSCOPE, "run", "--timeout=1", "--window=0.2", "--kill", "--", "sh", "-c", script]
    with local_job(command, ready=1) as job:
        (child,) = wait_until(lambda: job.named("sleep"), "sleep")
        assert job.process.wait(90) == 124
        assert not is_alive(child)


@pytest.mark.parametrize(
    ("before", "script", "status", "named"),
    [
        ("", 'echo "$0" >&2; exit 1', 1, True),
        ("", 'echo "$0" >&2', 0, False),
        (PYTHON_FAILURE, "echo something else; exit 1", 1, False),
    ],
)
def test_a_failed_commands_own_output_is_matched(before, script, status, named):
    wrapped = [HANGSCOPE, "run", "--", "sh", "-c", script, PYTHON_FAILURE]
    with local_job(["sh", "-c", 'echo "$0"; exec "$@"', before, *wrapped]) as job:
        assert job.process.wait(60) == status
        assert ("stdin-closed" in job.output()) == named


def test_without_ptrace_a_job_is_never_ended_on_a_guess():
    with guarded(EAGER, "compute", 5, prefix=without_syscall("ptrace")) as job:
        assert job.process.wait(90) == 0
        assert not bundles(job)
