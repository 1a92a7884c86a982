"""The transports by name, and the order in which they are tried for a node."""

from collections.abc import Callable
from enum import StrEnum

from hangscope.errors import HangscopeError
from hangscope.sources.live.schedulers.base import Target
from hangscope.sources.live.transports import builtin_ssh, kubectl, local, srun, system_ssh
from hangscope.sources.live.transports.base import Routes

SRUN_FROM_NODES = 128
# Below this, a process for each node costs less than importing paramiko.
PARAMIKO_FROM_NODES = 16

# Each function gives routes to those of a job's nodes that its transport can serve.
TRANSPORTS: dict[str, Callable[[Target], Routes]] = {
    "local": local.routes,
    "system-ssh": system_ssh.routes,
    "paramiko": builtin_ssh.routes,
    "srun": srun.routes,
    "kubectl": kubectl.routes,
}


class TransportChoice(StrEnum):
    """The values of --transport."""

    AUTO = "auto"
    SSH = "ssh"
    PARAMIKO = "paramiko"
    SYSTEM_SSH = "system-ssh"
    SRUN = "srun"
    KUBECTL = "kubectl"


def routes_to(target: Target, choice: TransportChoice) -> Routes:
    """Return the transports to try for each of a job's nodes."""
    if target.exec_commands is not None:
        if choice not in (TransportChoice.AUTO, TransportChoice.KUBECTL):
            raise HangscopeError("Only kubectl reaches a pod.", "Leave --transport out.")
        return kubectl.routes(target)
    if choice == TransportChoice.SRUN and not target.allocations:
        raise HangscopeError(
            "The srun transport works only beside a Slurm job.",
            "Name the job by its id, or leave --transport out.",
        )
    offered = {name: routes(target) for name, routes in TRANSPORTS.items()}
    order = _order(choice, len(target.job.hosts), has_ssh=bool(offered["system-ssh"]))
    routes = {}
    for host in target.job.hosts:
        chosen = [transport for name in order for transport in offered[name].get(host, ())]
        direct = offered["local"].get(host, [])
        # An srun that was asked for runs inside the job's cgroup, even on this machine.
        routes[host] = (chosen or direct) if choice == TransportChoice.SRUN else (direct or chosen)
        if not routes[host]:
            raise HangscopeError(
                f"The {choice} transport cannot reach {host} from here.", "Leave --transport out."
            )
    return routes


def _order(choice: TransportChoice, node_count: int, has_ssh: bool) -> list[str]:
    is_system_enough = has_ssh and node_count < PARAMIKO_FROM_NODES
    ssh = ["system-ssh"] if is_system_enough else ["paramiko", "system-ssh"]
    if choice == TransportChoice.SSH:
        return ssh
    if choice == TransportChoice.AUTO:
        return ["srun", *ssh] if node_count >= SRUN_FROM_NODES else [*ssh, "srun"]
    return [choice]
