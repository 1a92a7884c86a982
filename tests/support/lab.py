"""A real Slurm and sshd cluster in namespaces: see tests/support/minicluster."""

import contextlib
import itertools
import os
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from support.tools import (
    HANGSCOPE,
    TESTS,
    diagnosis_of,
    kept,
    require_root,
    require_tools,
    run,
    wait_until,
)

MINICLUSTER = TESTS / "support/minicluster"
USER_ID = 4242
_numbers = itertools.count()


@dataclass
class Lab:
    folder: Path
    settings: dict[str, str]

    @property
    def home(self):
        """The user's home, as seen from outside. Inside it is /home/hpcuser."""
        return self.folder / "home/hpcuser"

    @property
    def environment(self):
        return os.environ | self.settings | {"MC_DIR": str(self.folder)}

    def command(self, *words):
        return [str(word) for word in (MINICLUSTER, "exec", *words)]

    def user(self, *words, **options):
        """Runs a command on the login node, as the ordinary user."""
        return run(self.command(*words), env=self.environment, **options)

    def root(self, node, *words, **options):
        return run([MINICLUSTER, "root", node, *words], env=self.environment, **options)

    def hangscope(self, *arguments):
        return self.user(HANGSCOPE, *arguments)

    def attach(self, *arguments, window="1"):
        done = self.hangscope("attach", *arguments, "--json", "--window", window)
        return kept(diagnosis_of(done), self.home)

    def write(self, name, text, mode=0o755):
        path = self.home / name
        path.write_text(text)
        path.chmod(mode)
        os.chown(path, USER_ID, USER_ID)
        return f"/home/hpcuser/{name}"

    def output(self, job_id):
        paths = [*self.home.glob(f"slurm-{job_id}.out"), *self.home.glob(f"slurm-{job_id}_*.out")]
        return "".join(path.read_text(errors="replace") for path in paths)

    def await_output(self, job_id, text, count=1):
        def has_arrived():
            return self.output(job_id).count(text) >= count

        wait_until(has_arrived, lambda: self.output(job_id), seconds=60)

    @contextlib.contextmanager
    def job(self, script, *options, environment=None, ready=0):
        """Submits a batch script, and yields its job id once `ready` ranks have said so."""
        exports = "".join(f"export {k}={shlex.quote(v)}\n" for k, v in (environment or {}).items())
        text = f"#!/bin/bash\nrenice 10 $$ >/dev/null\n{exports}{script}\n"
        done = self.user(
            "sbatch", "--parsable", *options, self.write(f"job{next(_numbers)}.sh", text)
        )
        assert done.returncode == 0, done.stderr
        job_id = done.stdout.strip()
        try:
            self.await_output(job_id, "ready", ready)
            yield job_id
        finally:
            self.cancel(job_id)

    def cancel(self, job_id):
        self.user("scancel", "--signal=KILL", "--full", job_id)
        self.user("scancel", job_id)
        wait_until(lambda: not self.user("squeue", "-h", "-j", job_id).stdout, "the job's end")

    @contextlib.contextmanager
    def firewall(self, node, rule):
        """Drops the packets into a node that an nftables rule matches."""
        require_tools("nft")
        chain = f"chain in {{ type filter hook input priority 0; {rule} drop; }}"
        done = self.root(node, "nft", f"table inet fault {{ {chain}; }}")
        assert done.returncode == 0, done.stderr
        try:
            yield
        finally:
            self.root(node, "nft", "delete table inet fault")

    @contextlib.contextmanager
    def hidepid(self, level):
        """Hides other users' processes on every node."""
        nodes = [path.name for path in (self.folder / "ready").iterdir()]
        try:
            for node in nodes:
                done = self.root(node, "mount", "-o", f"remount,hidepid={level}", "/proc")
                assert done.returncode == 0, done.stderr
            yield
        finally:
            for node in nodes:
                self.root(node, "mount", "-o", "remount,hidepid=0", "/proc")

    @contextlib.contextmanager
    def bridge(self, node, address):
        """Gives a node a docker0 that leads nowhere."""
        script = f"ip link add docker0 up type bridge && ip address add {address} dev docker0"
        done = self.root(node, "sh", "-c", script)
        assert done.returncode == 0, done.stderr
        try:
            yield
        finally:
            self.root(node, "ip", "link", "delete", "docker0")


@contextlib.contextmanager
def running_lab(nodes=3, **settings):
    # Or each job waits up to three seconds to be scheduled.
    settings.setdefault(
        "MC_CONF",
        "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1",
    )
    require_root()
    require_tools("slurmctld", "munged", "sshd", "ssh", "ip")
    with tempfile.TemporaryDirectory(prefix="lab-") as parent:
        lab = Lab(Path(parent, "lab"), settings)
        try:
            done = run([MINICLUSTER, "up", nodes], env=lab.environment)
            assert done.returncode == 0, done.stderr
            yield lab
        finally:
            run([MINICLUSTER, "down"], env=lab.environment)


@contextlib.contextmanager
def on_login_node(lab, *words, ready=2):
    """Yields the pid of a command, once its ranks are ready."""
    log = lab.home / "login.log"
    log.unlink(missing_ok=True)
    script = 'exec >login.log 2>&1; echo $$; exec nice "$@"'
    command = lab.command("sh", "-c", script, "sh", *words)
    with subprocess.Popen(command, env=lab.environment, stdin=subprocess.DEVNULL):
        pid = wait_until(lambda: log.exists() and log.read_text().split(), "its pid")[0]
        try:
            wait_until(lambda: log.read_text().count("ready") == ready, log.read_text)
            yield pid
        finally:
            lab.user("kill", pid)


def launch(mpi, program, *arguments, ranks=3, flags=()):
    """The line of a batch script that starts a test program with its library's own launcher."""
    words = [mpi.mpiexec, "-n", ranks, *mpi.command(program, *flags), *arguments]
    return shlex.join(map(str, words))
