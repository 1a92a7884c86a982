"""Real hangs in Python's frameworks and in OpenSHMEM, and what must be said of each."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

from support.jobs import local_job
from support.mpis import OPENMPI4, build, published
from support.tools import HOME, PROGRAMS, TESTS, causes, marked_line, outcome, require
from support.training import await_stillness, free_port

# Without these, JAX may ask a cloud's metadata address.
SETTINGS = {"JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1", "OMP_NUM_THREADS": "1"}
# The programs and cases whose libraries only `scripts/set-up --wide` installs.
LARGE = {"dask_jobs.py", "jax_jobs.py", "no_workers", "compute_in_task", "psum_on_one_host"}
RECORDED = TESTS / "data/frameworks"
PES = 3
ATTEMPTS = 3


@dataclass(frozen=True)
class Case:
    program: str
    name: str
    verdict: str
    signature: str
    says: str  # somewhere in the finding or the rows
    culprits: str = "0"
    ready: int = 1
    place: str = ""  # by default the line that is marked with the case's name
    public_culprits: str = ""  # where the source's conditions, which a public copy lacks, decide

    @property
    def id(self):
        return f"{Path(self.program).stem}-{self.name}"

    @property
    def is_large(self):
        return not LARGE.isdisjoint((self.program, self.name))

    def job(self, fixed=False, python=None, **settings):
        source, arguments = f"frameworks/{self.program}", [self.name, *["fixed"] * fixed]
        if self.program.endswith(".c"):
            command = ["oshrun", "-n", PES, build(source, "oshcc", "-g"), *arguments]
            return local_job(command, OPENMPI4.environment, PES)
        python = python or (python_with("newest") if self.is_large else sys.executable)
        settings = SETTINGS | {"PORT": str(free_port())} | settings
        command = [python, published(PROGRAMS / source), *arguments]
        return local_job(command, settings, self.ready, is_niced=False)

    def diagnosis(self, fixed=False, **options):
        """`ready` is printed a moment before a wait begins, so a job at work is attached again."""
        with self.job(fixed, **options) as job:
            if not self.is_large and self.program != "shmem.c":
                # While a result lies unread, a thread of multiprocessing's own spins.
                await_stillness(job, running=self.name == "callback_waits")
            for _ in range(ATTEMPTS):
                diagnosis = job.attach("--deadline=120", window="0.5")
                if fixed or diagnosis["verdict"] != "progressing":
                    break
        return diagnosis

    def assert_named(self, diagnosis, with_names=True):
        """A public copy has pseudonyms in place of the names."""
        culprits = self.culprits if with_names else self.public_culprits or self.culprits
        assert outcome(diagnosis) == (self.verdict, self.signature, culprits)
        assert causes(diagnosis) == [self.signature]
        text = json.dumps([diagnosis["findings"], diagnosis["groups"]])
        source = f"frameworks/{self.program}"
        assert (self.place or f"{self.program}:{marked_line(source, self.name)}") in text
        assert self.says in text or not with_names


def python_with(versions):
    """Return the interpreter that has the `newest` or the `oldest` versions of the frameworks."""
    python = HOME / "frameworks" / versions / "bin/python"
    require(python.exists(), f"the {versions} frameworks, from scripts/set-up --wide")
    return python


def assert_healthy(diagnosis):
    """In the fixed jobs of OpenSHMEM, PE 1 is slow, and the others rightly wait for it."""
    assert diagnosis["verdict"] in ("stalled", "progressing")
    assert causes(diagnosis) == [] or outcome(diagnosis) == ("stalled", "straggler", "1")


CASES = (
    Case("tasks.py", "await_cycle", "hung", "mutex-deadlock", "tasks model and tokenizer"),
    Case("tasks.py", "cycle_in_server", "stalled", "mutex-deadlock", "held by task writer"),
    Case("tasks.py", "lock_twice", "hung", "mutex-deadlock", "`cache`, held by task Task-1"),
    Case("tasks.py", "dead_consumer", "hung", "producer-gone", "writer ended with KeyError"),
    Case("tasks.py", "no_task_done", "hung", "producer-gone", "task_done on the queue `rows`"),
    Case("tasks.py", "blocking_sleep", "stalled", "event-loop-blocked", "task fetch is sleeping"),
    Case("tasks.py", "thread_lock", "hung", "event-loop-blocked", "cannot run: task first"),
    Case("pools.py", "nested_submit", "hung", "pool-starved", "2 of 2 threads wait"),
    Case("pools.py", "nested_map", "stalled", "pool-starved", "2 of 2 threads wait"),
    Case("pools.py", "callback_waits", "stalled", "pool-starved", "A callback at"),
    Case("pools.py", "forked_lock", "stalled", "mutex-deadlock", "spawn", ""),
    Case("sockets.py", "lost_reply", "stalled", "zeromq-stuck", "REP tcp://127.0.0.1:"),
    Case("sockets.py", "worker_stuck", "stalled", "mutex-deadlock", "PULL ipc://", ""),
    Case("sockets.py", "no_server", "stalled", "zeromq-stuck", "nobody is connected to REQ"),
    Case("dask_jobs.py", "nested_tasks", "stalled", "pool-starved", "1 of 1 worker thread waits"),
    Case("dask_jobs.py", "lock_kept", "stalled", "mutex-deadlock", "Dask lock manifest"),
    Case("dask_jobs.py", "lost_worker", "stalled", "dask-no-worker", "lost its last worker"),
    Case("dask_jobs.py", "missing_resource", "stalled", "dask-no-worker", "{'GPU': 1}"),
    Case("dask_jobs.py", "paused_worker", "stalled", "dask-no-worker", "paused"),
    Case("dask_jobs.py", "lock_cycle", "stalled", "mutex-deadlock", "its holder, rank 0"),
    Case("jax_jobs.py", "skipped_sum", "stalled", "collective-skipped", "all-reduce", "1", 3),
    Case("jax_jobs.py", "never_initialises", "stalled", "rendezvous-incomplete", "2 of 3", "2", 3),
    Case("jax_jobs.py", "lone_checkpoint", "stalled", "collective-mismatch", "sync_global", "1", 3),
    Case(
        "jax_jobs.py",
        "raises",
        "stalled",
        "error-then-finalize",
        "corrupt shard",
        "1",
        3,
        "jax_jobs.py:",
    ),
    Case("jax_jobs.py", "late", "stalled", "straggler", "sleeping", "1", 3),
    Case(
        "shmem.c", "missing_put", "hung", "shmem-wait", "left out the put", "1", public_culprits="2"
    ),
    Case("shmem.c", "lock_kept", "hung", "shmem-wait", "went on with a lock held", "1"),
    Case("shmem.c", "skipped_sum", "hung", "collective-mismatch", "shmem_sum_to_all", "1"),
)
# From the frameworks' trackers. These have no fixed form.
REPORTED = (
    Case("reported.py", "unpicklable_error", "hung", "pool-starved", "AttributeError"),
    Case("reported.py", "import_lock", "hung", "mutex-deadlock", "import", place="submits.py:7"),
    Case("reported.py", "cancelled_subprocess", "stalled", "exit-blocked", "cancelled task"),
    Case("reported.py", "no_workers", "stalled", "dask-no-worker", "has no worker"),
    Case("reported.py", "compute_in_task", "stalled", "pool-starved", "worker_client"),
    Case("reported.py", "lingering_request", "stalled", "zeromq-stuck", "LINGER"),
    Case("reported.py", "nobody_binds", "stalled", "zeromq-stuck", "nobody has bound"),
    Case("reported.py", "slow_joiner", "stalled", "zeromq-stuck", "A PUB socket drops"),
    Case(
        "reported.py",
        "psum_on_one_host",
        "stalled",
        "collective-skipped",
        "all-reduce",
        public_culprits="0-1",
    ),
)
BY_NAME = {case.name: case for case in CASES if case.program.endswith(".py")}
# These have no fault to fix.
HEALTHY = (
    Case("tasks.py", "back_pressure", "", "", ""),
    Case("tasks.py", "standing_by", "", "", ""),
    Case("sockets.py", "idle_broker", "", "", ""),
)
