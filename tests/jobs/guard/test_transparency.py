"""A command under `run` or `allow-attach` cannot tell, and neither can its caller."""

import os
import pty
import signal
import sys

import pytest

from hangscope.guard.ending import is_alive
from support.jobs import descendants, local_job
from support.tools import HANGSCOPE, assert_refused, hangscope, run, wait_until

WRAPPERS = pytest.mark.parametrize("wrapper", ["run", "allow-attach"])
COUNT_SIGNALS = """
import signal, sys
wanted = {signal.SIGUSR1, signal.SIGINT, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
while (got := signal.sigwaitinfo(wanted)).si_signo != signal.SIGTERM:
    print(signal.Signals(got.si_signo).name, flush=True)
sys.exit(7)
"""
AWAIT_FILE = "echo ready; until [ -e go ]; do sleep 0.05; done; echo finished; exit 5"


def guard_of(job):
    def is_guard(process):
        return process.ppid() == job.pid and process.name() != "sh"

    return wait_until(lambda: descendants(job.pid, is_guard), "the guard")[0]


@WRAPPERS
def test_streams_and_arguments_pass_through(wrapper):
    script = 'cat; printf "%s|" "$@"; echo oops >&2'
    done = hangscope(wrapper, "sh", "-c", script, "sh", "--kill", "a b", stdin=None, input="in\n")
    assert (done.returncode, done.stdout, done.stderr) == (0, "in\n--kill|a b|", "oops\n")


@WRAPPERS
def test_environment_signals_and_descriptors_are_the_callers(wrapper):
    script = "env | grep -v HANGSCOPE_RUN; grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /dev/fd/"
    outer = ["env", "-i", "LANG=C", "sh", "-c", 'trap "" HUP; exec "$@" 7</dev/null', "sh"]
    plain = run([*outer, "sh", "-c", script])
    assert run([*outer, HANGSCOPE, wrapper, "--", "sh", "-c", script]).stdout == plain.stdout
    assert "LANG=C" in plain.stdout


@pytest.mark.parametrize(("script", "status"), [("exit 3", 3), ("kill -TERM $$", -15)])
def test_the_status_passes_through_and_a_pipe_is_no_log(script, status):
    done = hangscope("run", "--", "sh", "-c", script)
    assert done.returncode == status
    assert "no log to read" in done.stderr


def test_signals_reach_the_job():
    with local_job([HANGSCOPE, "run", "--", sys.executable, "-c", COUNT_SIGNALS], ready=1) as job:
        job.process.send_signal(signal.SIGUSR1)
        wait_until(lambda: "SIGUSR1" in job.output(), job.output)
        job.process.terminate()
        assert job.process.wait(30) == 7


def test_ctrl_c_reaches_the_job_once():
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", HANGSCOPE, "run", "--", sys.executable, "-c", COUNT_SIGNALS]
    with local_job(command, ready=1, stdin=theirs) as job:
        # Held back, a copy that it passed on could not merge with the terminal's own.
        job.process.send_signal(signal.SIGSTOP)
        os.write(ours, b"\x03")
        wait_until(lambda: "SIGINT" in job.output(), job.output)
        job.process.send_signal(signal.SIGCONT)
        job.process.terminate()
        assert job.process.wait(30) == 7
        assert job.output().count("SIGINT") == 1
    os.close(ours)
    os.close(theirs)


def test_the_job_outlives_sigkill_of_hangscope_and_is_still_guarded():
    command = [HANGSCOPE, "run", "--timeout=2s", "--window=0.2", "--", "sh", "-c", AWAIT_FILE]
    with local_job(command, ready=1) as job:
        guard = guard_of(job)
        job.process.kill()
        try:
            wait_until(lambda: "Bundle" in job.output(), job.output)
        finally:
            (job.folder / "go").touch()
            wait_until(lambda: "finished" in job.output(), job.output)
        wait_until(lambda: not is_alive(guard), "the guard's end")


def test_the_status_outlives_sigkill_of_the_guard():
    with local_job([HANGSCOPE, "run", "--", "sh", "-c", AWAIT_FILE], ready=1) as job:
        guard_of(job).kill()
        (job.folder / "go").touch()
        assert job.process.wait(30) == 5


def test_the_job_runs_on_when_nothing_can_be_captured():
    options = ["--timeout=0.5", "--transport=srun"]
    with local_job([HANGSCOPE, "run", *options, "--", "sh", "-c", AWAIT_FILE], ready=1) as job:
        wait_until(lambda: "a check failed, and the job runs on" in job.output(), job.output)
        (job.folder / "go").touch()
        assert job.process.wait(30) == 5


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["run", "--stall", "soon", "--", "true"], "not a duration"),
        (["run", "--window", "0", "--", "true"], "--window"),
        (["run", "--signatures", "/nowhere", "--", "true"], "no folder"),
        (["run", "-o", "/nowhere/hang.zip", "--", "true"], "Cannot write"),
        (["run"], "Missing argument"),
        (["watch", "1;reboot"], "1;reboot"),
    ],
)
def test_bad_input_is_refused(arguments, phrase):
    assert_refused(hangscope(*arguments, env=os.environ | {"HANGSCOPE_SCHEDULER": "slurm"}), phrase)
