"""Starting a command as a step beside the job's own, so that Slurm reaches all the nodes."""

import os
from collections.abc import Sequence

from hangscope.sources.live.schedulers.base import Target
from hangscope.sources.live.transports.base import Link, ProcessLink, Routes

_KEPT_SETTINGS = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS")


class Srun:
    name = "srun"
    reaches_many = True

    def __init__(self, job: str) -> None:
        self._job = job

    def open(self, hosts: Sequence[str], command: Sequence[str], seconds: float) -> Link:
        # Inside a job, these would give our step the shape of the job's.
        environment = {
            name: value
            for name, value in os.environ.items()
            if name in _KEPT_SETTINGS or not name.startswith(("SLURM_", "SRUN_", "PMI"))
        }
        count = len(hosts)
        # Nothing is exported, because a search path can lead to a filesystem that hangs.
        options = (
            f"--jobid={self._job} --job-name=hangscope --nodelist={','.join(hosts)} "
            f"--nodes={count} --ntasks={count} --ntasks-per-node=1 --overlap --mem=0 --gres=none "
            "--mpi=none --cpu-bind=none --chdir=/ --export=NONE --input=all --no-kill "
            f"--kill-on-bad-exit=0 --wait=0 --quiet --immediate={max(1, int(seconds))}"
        )
        return ProcessLink(["srun", *options.split(), *command], environment)


def routes(target: Target) -> Routes:
    """Return one step for the nodes of each part of a Slurm job."""
    steps = {job: Srun(job) for job in set(target.allocations.values())}
    return {host: [steps[job]] for host, job in target.allocations.items()}
