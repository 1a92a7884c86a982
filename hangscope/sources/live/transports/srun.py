"""Starting a command as a step beside the job's own, so that Slurm reaches all the nodes."""

import contextlib
import os
import subprocess
from collections.abc import Callable, Sequence
from typing import IO

from hangscope.sources.live.schedulers.base import Target
from hangscope.sources.live.transports.base import (
    Identity,
    Link,
    ProcessLink,
    Routes,
    last_line,
    login_of,
)

TICK_SECONDS = 0.1
_PUBLIC_SETTINGS = ("PATH", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS")
_KEPT_SETTINGS = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS")


class Srun:
    name = "srun"
    reaches_many = True

    def __init__(self, job: str, owner: int | None = None) -> None:
        """`owner` is whom root runs as, since Slurm lets only a job's owner start steps in it."""
        self._job, self._environment = job, _environment()
        self._identity: Identity | None = None
        if owner is not None:
            # The owner can read the environment, so it holds no more of root's than Slurm needs.
            login, self._identity = login_of(owner)
            self._environment = login | {
                n: os.environ[n] for n in _PUBLIC_SETTINGS if n in os.environ
            }

    def open(self, hosts: Sequence[str], command: Sequence[str], seconds: float) -> Link:
        count = len(hosts)
        # Nothing is exported, because a search path can lead to a filesystem that hangs.
        options = (
            f"--jobid={self._job} --job-name=hangscope --nodelist={','.join(hosts)} "
            f"--nodes={count} --ntasks={count} --ntasks-per-node=1 --overlap --mem=0 --gres=none "
            "--mpi=none --cpu-bind=none --chdir=/ --export=NONE --input=all --no-kill "
            f"--kill-on-bad-exit=0 --wait=0 --quiet --immediate={max(1, int(seconds))}"
        )
        return ProcessLink(["srun", *options.split(), *command], self._environment, self._identity)

    def broadcast(
        self, file: IO[bytes], step: str, destination: str, is_wanted: Callable[[], bool]
    ) -> None:
        uid, groups = self._identity or (None, None)
        with subprocess.Popen(
            ["sbcast", "--force", f"--jobid={step}", "/proc/self/fd/0", destination],
            stdin=file,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=self._environment,
            user=uid,
            group=groups[0] if groups else None,
            extra_groups=groups,
        ) as sbcast:
            while is_wanted():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    errors = sbcast.communicate(timeout=TICK_SECONDS)[1]
                    if sbcast.returncode:
                        raise OSError(last_line(errors))
                    return
            sbcast.kill()
        raise OSError("sbcast was too slow")


def _environment() -> dict[str, str]:
    """Leave out the settings that, inside a job, would give our step the shape of the job's."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in _KEPT_SETTINGS or not name.startswith(("SLURM_", "SRUN_", "SBCAST_", "PMI"))
    }


def routes(target: Target) -> Routes:
    """Return one step for the nodes of each part of a Slurm job."""
    owner = target.uid if os.geteuid() == 0 and target.uid else None
    steps = {job: Srun(job, owner) for job in set(target.allocations.values())}
    return {host: [steps[job]] for host, job in target.allocations.items()}
