"""Which transports to try for a node, in order."""

import os
import shutil
from collections.abc import Sequence
from enum import StrEnum

from hangscope.errors import HangscopeError
from hangscope.hosts import is_this_host
from hangscope.sources.live.schedulers.base import Target
from hangscope.sources.live.transports.base import Link, Transport
from hangscope.sources.live.transports.local import Local
from hangscope.sources.live.transports.srun import Srun
from hangscope.sources.live.transports.system_ssh import SystemSsh

SRUN_FROM_NODES = 128
# Below this, a process for each node costs less than importing paramiko.
PARAMIKO_FROM_NODES = 16


class TransportChoice(StrEnum):
    AUTO = "auto"
    SSH = "ssh"
    PARAMIKO = "paramiko"
    SYSTEM_SSH = "system-ssh"
    SRUN = "srun"


class Paramiko:
    reaches_many = False

    def open(self, hosts: Sequence[str], command: Sequence[str], seconds: float) -> Link:
        from hangscope.sources.live.transports.paramiko_ssh import open_link  # slow to import

        return open_link(hosts[0], command, seconds)


def routes_to(target: Target, choice: TransportChoice) -> dict[str, list[Transport]]:
    if choice == TransportChoice.SRUN and not target.allocations:
        raise HangscopeError(
            "The srun transport works only beside a Slurm job.",
            "Name the job by its id, or leave --transport out.",
        )
    system: list[Transport] = [SystemSsh()] if shutil.which("ssh") else []
    if system and os.geteuid() == 0 != target.uid:
        system.append(SystemSsh(as_uid=target.uid))
    paramiko: list[Transport] = [Paramiko()]
    is_few = len(target.job.hosts) < PARAMIKO_FROM_NODES
    ssh = system if system and is_few else paramiko + system
    steps = {job: Srun(job) for job in set(target.allocations.values())}

    def route(host: str) -> list[Transport]:
        srun: list[Transport] = (
            [steps[target.allocations[host]]] if host in target.allocations else []
        )
        if choice == TransportChoice.SRUN and srun:
            return srun
        if is_this_host(host):
            return [Local()]
        match choice:
            case TransportChoice.PARAMIKO:
                return paramiko
            case TransportChoice.SYSTEM_SSH:
                return system or [SystemSsh()]
            case TransportChoice.SSH:
                return ssh
        return srun + ssh if len(target.job.hosts) >= SRUN_FROM_NODES else ssh + srun

    return {host: route(host) for host in target.job.hosts}
