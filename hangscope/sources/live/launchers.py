"""Following a launcher on this host to its ranks on others."""

import contextlib
import copy
import os
import re
import socket
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from hangscope.errors import HangscopeError
from hangscope.hosts import is_this_host, this_host, unfold_hosts
from hangscope.model.proctext import parse_stat
from hangscope.model.roles import is_launcher
from hangscope.model.verbose import Attempt
from hangscope.sources.live.schedulers.base import Target
from hangscope.sources.live.schedulers.slurm import Slurm

MAX_HOSTFILE_BYTES = 8 << 20
_HOST_OPTIONS = re.compile(r"--?(H|hosts?)")
_HOSTFILE_OPTIONS = re.compile(r"--?(f|machine|(default-)?hostfile|machinefile)")
_SSH_OPTIONS_WITH_VALUES = re.compile(r"-[^-]*?[BbcDEeFIiJLlmOoPpQRSWw]")
_HOSTFILE_VARIABLES = ("I_MPI_HYDRA_HOST_FILE", "HYDRA_HOST_FILE")
_LAUNCH_ID = "I_MPI_HYDRA_UUID"

_known_steps: dict[psutil.Process, str] = {}


def family_of(*roots: psutil.Process) -> list[psutil.Process]:
    """Return those of `roots` that still run, and all their descendants."""
    # psutil's own children() fails as a whole on the first process that hidepid closes to us.
    children = defaultdict(list)
    for pid in psutil.pids():
        with contextlib.suppress(OSError):
            if stat := parse_stat(Path(f"/proc/{pid}/stat").read_text(errors="replace")):
                children[stat.parent].append(pid)
    family = {root.pid: root for root in roots if root.is_running()}
    parents = list(family)
    while parents:
        for pid in children.pop(parents.pop(), ()):
            with Attempt(f"look at process {pid}", psutil.Error):
                family[pid] = psutil.Process(pid)
                parents.append(pid)
    return list(family.values())


def sruns_under(root: psutil.Process) -> list[psutil.Process]:
    """Return the srun commands in a family, without the helper process that each forks."""
    if not Slurm().is_available():
        return []  # an srun here only imitates Slurm's
    with Attempt("look for srun", psutil.Error):
        sruns = [process for process in family_of(root) if process.name() == "srun"]
        pids = {srun.pid for srun in sruns}
        return [srun for srun in sruns if srun.ppid() not in pids]
    return []


def step_under(root: psutil.Process) -> Target | None:
    """Return the Slurm step whose srun is `root` or one of its descendants."""
    step = next(filter(None, map(_step_of, sruns_under(root))), None)
    return Slurm().find(step) if step else None


def _step_of(srun: psutil.Process) -> str | None:
    """Return the id of an srun's step. It is remembered, because a guard asks at every probe."""
    if srun not in _known_steps:
        with Attempt(f"find the step of srun {srun.pid}", psutil.Error, OSError):
            job, uid = srun.environ().get("SLURM_JOB_ID"), srun.uids().real
            if step := Slurm().step_of_srun(srun.pid, uid, os.getsid(srun.pid), job):
                _known_steps[srun] = step
    return _known_steps.get(srun)


def _whole_steps(root: psutil.Process, target: Target) -> list[str]:
    """Return the ids of the steps that `root` has started.

    They identify tasks whose container has cleared the variable with which a guard marks them."""
    with Attempt("find the steps of the command", HangscopeError):
        steps = [step.rpartition(".")[2] for step in map(_step_of, sruns_under(root)) if step]
        jobs = set(target.allocations.values())
        # The parts of a heterogeneous job may number their steps apart.
        return [f"{job}.{step}" for job in jobs for step in steps] if len(jobs) == 1 else []
    return []


def follow_launchers(root: psutil.Process, target: Target) -> Target:
    """Return a copy of `target` that also takes in `root`, and the daemons that report to it."""
    target = copy.deepcopy(target)
    here = next(filter(is_this_host, target.job.hosts), this_host())
    remote: list[str] = []
    ports: set[int] = set()
    launch_ids: set[str] = set()
    family = family_of(root)
    launcher_pids = {process.pid for process in family if _launches(process)}
    for process in family:
        with Attempt(f"read the hosts of process {process.pid}", psutil.Error):
            if process.pid in launcher_pids and process.name() != "srun":
                files = filter(None, map(process.environ().get, _HOSTFILE_VARIABLES))
                defaults = ["", *(f"-f={file}" for file in files)]
                named = hosts_named(process.cmdline(), process.cwd())
                remote += named or hosts_named(defaults, process.cwd())
                ports |= {found.laddr.port for found in process.net_connections("tcp")}
            elif process.name() in ("ssh", "rsh") and process.ppid() in launcher_pids:
                remote += _valid([ssh_destination(process.cmdline())])
            elif launch_id := process.environ().get(_LAUNCH_ID):
                launch_ids.add(launch_id)
    # A scheduler's list is complete, and a launcher may know the same nodes by other names.
    others = [] if target.job.scheduler else [host for host in remote if not _is_local(host)]
    target.job.hosts = list(dict.fromkeys([*target.job.hosts, here, *others]))
    target.selector.pids = {here: [root.pid]}
    target.selector.whole_steps = _whole_steps(root, target) if target.allocations else []
    if len(target.job.hosts) > 1:
        target.selector.contacts = _contacts(ports)
        # In a large launch, most of Intel's daemons report to another daemon.
        if launch_ids and not target.selector.environment:
            target.selector.environment = {_LAUNCH_ID: sorted(launch_ids)}
    return target


def hosts_named(command: Sequence[str], folder: str) -> list[str]:
    """Return the hosts that a launcher's options and host files name."""
    names: list[str] = []
    for option, value in _options(command):
        if _HOST_OPTIONS.fullmatch(option):
            names += value.split(",")
        elif _HOSTFILE_OPTIONS.fullmatch(option):
            path = Path(folder, value)
            with Attempt(f"read the host file {path}", OSError):
                if path.is_file() and path.stat().st_size < MAX_HOSTFILE_BYTES:
                    names += re.findall(r"(?m)^[ \t]*([^\s#]+)", path.read_text(errors="replace"))
    return _valid([name.partition(":")[0] for name in names])


def ssh_destination(command: Sequence[str]) -> str:
    words = iter(command[1:])
    for word in words:
        if not word.startswith("-"):
            return word
        if (option := _SSH_OPTIONS_WITH_VALUES.match(word)) and option.end() == len(word):
            next(words, None)
    return ""


def _options(command: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield a launcher's options with their values, and skip the programs' own arguments."""
    allowed = 0
    for word, following in zip(command[1:], [*command[2:], ""], strict=False):
        if word == ":":
            allowed = 0
        elif allowed >= 0 and word.startswith("-"):
            option, equals, value = word.partition("=")
            allowed = 0 if equals else 2 if re.fullmatch(r"--?(\w*mca|g?env)", word) else 1
            yield option, value if equals else following
        else:
            allowed -= 1


def _valid(names: list[str]) -> list[str]:
    hosts = []
    for name in dict.fromkeys(names):
        with Attempt(f"take {name!r} for a host", HangscopeError):
            hosts += unfold_hosts(name.rpartition("@")[2])
    return hosts


def _launches(process: psutil.Process) -> bool:
    with Attempt(f"read the command of process {process.pid}", psutil.Error):
        return is_launcher(process.name(), process.cmdline())
    return False


def _own_names() -> set[str]:
    found = (address for addresses in psutil.net_if_addrs().values() for address in addresses)
    addresses = {address.address for address in found if address.family == socket.AF_INET}
    return addresses | {socket.gethostname(), this_host()}


def _is_local(host: str) -> bool:
    return host in _own_names() or is_this_host(host.partition(".")[0])


def _contacts(ports: set[int]) -> list[str]:
    names = sorted(name for name in _own_names() if not name.startswith("127."))
    return [f"{name}:{port}" for port in sorted(ports) for name in names]
